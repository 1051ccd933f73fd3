"""One attempt at a job, as its handler sees it."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeAlias

from forebay import _json
from forebay._options import Duration, as_timedelta
from forebay._reads import Member, WorkflowInfo
from forebay.errors import Cancelled, Error, LeaseLost

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Payload = TypeVar("Payload", default=Any)
else:
    from typing import TypeVar

    Payload = TypeVar("Payload")

Message: TypeAlias = dict[str, Any]
"""A line of the pipe protocol."""

CancelReason: TypeAlias = Literal["cancelled", "timeout", "lease_lost", "shutdown"]

_MAX_PROGRESS_BYTES = 16 << 10

# All jobs share one, because cancels are rare and an event for each job would slow every job.
_cancels = threading.Condition()


class Link(Protocol):
    """A job's way to the `forebay` process that holds its lease."""

    @property
    def schema(self) -> str | None: ...

    def request(self, message: Message) -> Future[Message]:
        """Sends a request, and gives its reply."""


class Job(Generic[Payload]):
    """One attempt at a job. Write `Job[MyTypedDict]` to give the payload a type."""

    __slots__ = ("_completed_with", "_completions", "_fields", "_link", "cancel_reason", "payload")

    payload: Payload
    cancel_reason: CancelReason | None
    """Why the handler should stop, or None while it should go on."""
    _completed_with: str | None

    def __init__(self, fields: Message, link: Link):
        self._fields = fields
        self._link = link
        self._completions = 0
        self.cancel_reason = None

    def __repr__(self) -> str:
        return f"Job(id={self.id}, kind={self.kind!r}, attempt={self.attempt})"

    @property
    def id(self) -> int:
        """The same in every attempt."""
        return int(self._fields["id"])

    @property
    def kind(self) -> str:
        return str(self._fields["kind"])

    @property
    def queue(self) -> str:
        return str(self._fields["queue"])

    @property
    def attempt(self) -> int:
        """Counts from 1."""
        return int(self._fields["attempt"])

    @property
    def max_attempts(self) -> int:
        return int(self._fields["max_attempts"])

    @property
    def priority(self) -> int:
        return int(self._fields["priority"])

    @property
    def tenant(self) -> str | None:
        return self._fields.get("tenant")

    @property
    def order_key(self) -> str | None:
        return self._fields.get("order_key")

    @property
    def headers(self) -> Mapping[str, str]:
        return self._fields.get("headers") or {}

    @property
    def enqueued_at(self) -> datetime:
        return datetime.fromtimestamp(self._fields["enqueued_at_ms"] / 1000, timezone.utc)

    @property
    def timeout(self) -> timedelta:
        return timedelta(milliseconds=self._fields["timeout_ms"])

    @property
    def workflow_id(self) -> int | None:
        workflow = self._fields.get("workflow")
        return None if workflow is None else int(workflow)

    def raise_if_cancelled(self) -> None:
        """Raises Cancelled if the handler should stop. In a thread, nothing else can stop it."""
        if self.cancel_reason:
            raise Cancelled(self.cancel_reason)

    def sleep(self, duration: Duration) -> None:
        """Blocks for this long, but raises Cancelled as soon as the handler should stop."""
        seconds = as_timedelta("duration", duration).total_seconds()
        with _cancels:
            _cancels.wait_for(lambda: self.cancel_reason, seconds)
        self.raise_if_cancelled()

    def report_progress(self, progress: object) -> None:
        """Stores up to 16 KiB of JSON in the record of a tracked job."""
        _value(self._send_progress(progress).result())

    async def report_progress_async(self, progress: object) -> None:
        _value(await _awaited(self._send_progress(progress)))

    def dependencies(self) -> list[Member]:
        """The jobs that this one waited for, with their outputs. A callback gets every member."""
        return _members(self._request("dependencies").result())

    async def dependencies_async(self) -> list[Member]:
        return _members(await _awaited(self._request("dependencies")))

    def workflow(self) -> WorkflowInfo:
        """The present state of this job's workflow."""
        return WorkflowInfo._from(_value(self._request("workflow").result()))

    async def workflow_async(self) -> WorkflowInfo:
        return WorkflowInfo._from(_value(await _awaited(self._request("workflow"))))

    def _send_progress(self, progress: object) -> Future[Message]:
        if self._completions:
            raise Error("a job cannot report progress once `complete` has been called")
        text = _json.dumps_limited("progress", progress, _MAX_PROGRESS_BYTES)
        return self._request("progress", progress=text)

    def _request(self, what: str, **fields: str) -> Future[Message]:
        return self._link.request({"type": what, "ref": self._fields["ref"], **fields})

    def _cancel(self, reason: CancelReason) -> None:
        with _cancels:
            self.cancel_reason = self.cancel_reason or reason
            _cancels.notify_all()


async def _awaited(reply: Future[Message]) -> Message:
    # The shield keeps a cancelled handler from cancelling the future that the reply will be put in.
    return await asyncio.shield(asyncio.wrap_future(reply))


def _value(reply: Message) -> Any:
    if error := reply.get("error"):
        raise (LeaseLost if error["code"] == "lease_lost" else Error)(error["message"])
    return reply.get("value")


def _members(reply: Message) -> list[Member]:
    return [
        Member(int(row["id"]), row["kind"], row["state"], _json.loads(row.get("output") or "null"))
        for row in _value(reply)
    ]
