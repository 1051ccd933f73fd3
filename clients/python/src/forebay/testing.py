"""Helpers for unit tests of producers and handlers. They need no server and no binary."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from forebay import _drivers, _json
from forebay._job import CancelReason, Job, Message
from forebay._options import EventOptions, Options, check
from forebay._reads import Member, WorkflowInfo
from forebay._statement import Statement
from forebay._worker.outcome import outcome
from forebay._worker.route import Route
from forebay._worker.worker import Worker
from forebay.errors import Error

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "JobFields",
    "Outbox",
    "Outcome",
    "Recorded",
    "capture",
    "run_batch",
    "run_batch_async",
    "run_handler",
    "run_handler_async",
]

_ANY: Any = object()
_DEFAULTS = {"queue": "default", "priority": 0}


@dataclass(frozen=True, slots=True)
class Recorded:
    """A job or an event. Its payload has been through JSON, and its durations are timedeltas."""

    id: int
    name: str
    """A job's kind, or an event's topic."""
    payload: Any
    options: dict[str, Any]


@dataclass
class Outbox:
    """Stands in for a connection, sync or async, and records what is sent through it.

    It has no transactions, and it checks the types of options but not their limits.
    """

    jobs: list[Recorded] = field(default_factory=list)
    events: list[Recorded] = field(default_factory=list)
    workflows: dict[int, str] = field(default_factory=dict)
    """The name of each workflow that was created, by its id."""
    cancelled: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._last_id = 0

    def assert_enqueued(
        self, kind: str, payload: object = _ANY, **options: Unpack[Options]
    ) -> Recorded:
        """Returns the first job of this kind with this payload and every option that is given."""
        return _find(self.jobs, kind, payload, options, Options)

    def assert_published(
        self, topic: str, payload: object = _ANY, **options: Unpack[EventOptions]
    ) -> Recorded:
        """Does for events what `assert_enqueued` does for jobs."""
        return _find(self.events, topic, payload, options, EventOptions)

    def _answer(self, statement: Statement) -> str:
        return _json.dumps([self._call(statement.name, dict(row)) for row in statement.rows])

    def _call(self, function: str, row: dict[str, Any]) -> object:
        match function:
            case "try_enqueue":
                return self._enqueue(self._record("kind", row))
            case "publish":
                self.events.append(self._record("topic", row))
                return 0
            case "create_workflow":
                self.workflows[workflow := len(self.workflows) + 1] = row["name"]
                return workflow
            case "cancel":
                self.cancelled.append(row["job_id"])
                waiting = len(self.jobs)
                self.jobs[:] = [job for job in self.jobs if job.id != row["job_id"]]
                return "withdrawn" if len(self.jobs) < waiting else "not_found"
        raise Error(f"{function} needs a real database, and an Outbox cannot stand in for it")

    def _record(self, name: str, row: dict[str, Any]) -> Recorded:
        self._last_id += 1
        return Recorded(self._last_id, row.pop(name), _json.loads(row.pop("payload")), row)

    def _enqueue(self, job: Recorded) -> object:
        key = job.options.get("unique_key")
        for place, holder in enumerate(self.jobs if key else ()):
            if (holder.name, holder.options.get("unique_key")) == (job.name, key):
                if job.options.get("debounce") and holder.options.get("debounce"):
                    self.jobs[place] = _debounced(holder, job)
                return {"id": holder.id, "duplicate": True}
        self.jobs.append(job)
        return {"id": job.id, "duplicate": False}


def _debounced(holder: Recorded, twin: Recorded) -> Recorded:
    kept = {"queue", "max_attempts", "priority", "tenant", "order_key"}
    replaced = {"headers", "run_at", "delay", "expires_at"}
    old = {name: value for name, value in holder.options.items() if name not in replaced}
    new = {name: value for name, value in twin.options.items() if name not in kept}
    return Recorded(holder.id, holder.name, twin.payload, old | new)


def _find(
    recorded: list[Recorded], name: str, payload: object, given: Mapping[str, object], allowed: type
) -> Recorded:
    # An option given as None must be absent.
    options = dict.fromkeys(given) | check(given, allowed.__annotations__)
    if payload is not _ANY:
        payload = _json.loads(_json.dumps(payload))
    for each in recorded:
        has = _DEFAULTS | each.options
        has_options = all(has.get(key) == value for key, value in options.items())
        if each.name == name and has_options and (payload is _ANY or each.payload == payload):
            return each
    wanted = options if payload is _ANY else {"payload": payload, **options}
    found = "".join(f"\n  {each}" for each in recorded[:20]) or " nothing"
    raise AssertionError(f"expected {name!r} with {wanted}, but found{found}")


@contextmanager
def capture() -> Iterator[Outbox]:
    """Gives an Outbox that gets what any thread enqueues, whichever connection it passes."""
    outbox = Outbox()
    _drivers.stand_ins.append(outbox)
    try:
        yield outbox
    finally:
        _drivers.stand_ins.pop()


class JobFields(TypedDict, total=False):
    """What the job that a handler is tested with should say."""

    id: int
    kind: str
    queue: str
    attempt: int
    max_attempts: int
    priority: int
    tenant: str
    order_key: str
    headers: Mapping[str, str]
    cancel_reason: CancelReason
    workflow: WorkflowInfo
    dependencies: Sequence[Member]


@dataclass(frozen=True, slots=True)
class Outcome:
    """How an attempt ended. `committed` means that the handler called `complete`."""

    type: Literal[
        "done", "committed", "retry", "permanent", "snooze", "pause_tenant", "pause_queue"
    ]
    output: Any
    error: str | None
    exception: BaseException | None
    delay: timedelta | None
    progress: list[Any]


class _FakeLink:
    schema = None

    def __init__(self, fields: JobFields):
        self._fields = fields
        self.progress: list[Any] = []

    def request(self, message: Message) -> Future[Message]:
        reply: Message = {}
        if message["type"] == "progress":
            self.progress.append(_json.loads(message["progress"]))
        elif message["type"] == "dependencies":
            members = self._fields.get("dependencies", ())
            reply["value"] = [asdict(m) | {"output": _json.dumps(m.output)} for m in members]
        elif workflow := self._fields.get("workflow"):
            reply["value"] = asdict(workflow)
        else:
            reply["error"] = {"code": "invalid", "message": "this job is in no workflow"}
        future: Future[Message] = Future()
        future.set_result(reply)
        return future


def _make_job(number: int, payload: object, fields: JobFields) -> Job[Any]:
    if unknown := set(fields).difference(JobFields.__annotations__):
        raise TypeError(f"a job has no field {min(unknown)!r}")
    workflow = fields.get("workflow")
    message = {
        **_DEFAULTS,
        **{"kind": "test", "attempt": 1, "max_attempts": 12, "timeout_ms": 300_000},
        **fields,
        "id": fields.get("id", 1) + number,
        "ref": number,
        "tracked": True,
        "entry_id": "0-0",
        "enqueued_at_ms": time.time() * 1000,
        "payload": _json.dumps(payload),
        "workflow": workflow and workflow.id,
    }
    return Job(message, _FakeLink(fields))


@contextmanager
def _cancelling(reason: CancelReason, job: Job[Any]) -> Iterator[None]:
    job._cancel(reason)
    yield


def _outcome(job: Job[Any], result: object) -> Outcome:
    assert isinstance(job._link, _FakeLink)
    message = outcome(job, result)
    output = job._completed_with if message["type"] == "committed" else message.get("output")
    return Outcome(
        message["type"],
        _json.loads(output or "null"),
        message.get("error"),
        result if isinstance(result, BaseException) else None,
        timedelta(milliseconds=message["delay_ms"]) if "delay_ms" in message else None,
        job._link.progress,
    )


class _Trial:
    """One call of a handler, on made-up jobs."""

    def __init__(
        self,
        target: Callable[[Any], Any] | Worker,
        payloads: Sequence[object],
        fields: JobFields,
        batch_size: int | None,
    ):
        self.route = _route(target, fields.get("kind"), batch_size)
        self._jobs = [_make_job(n, payload, fields) for n, payload in enumerate(payloads)]
        if reason := fields.get("cancel_reason"):
            # This comes last, since a job that is cancelled before its start is not run at all.
            cancel = partial(_cancelling, reason)
            self.route = replace(self.route, middleware=[*self.route.middleware, cancel])

    async def run(self) -> list[Outcome]:
        if not self.route.is_async:
            return await asyncio.to_thread(self.run_blocking)
        results = await self.route.run(self._jobs)
        return [_outcome(job, results[job]) for job in self._jobs]

    def run_blocking(self) -> list[Outcome]:
        if self.route.is_async:
            return asyncio.run(self.run())
        results = self.route.run_blocking(self._jobs)
        return [_outcome(job, results[job]) for job in self._jobs]


def _route(target: Callable[[Any], Any] | Worker, kind: str | None, size: int | None) -> Route:
    if not isinstance(target, Worker):
        return Route(target, batch_size=size)
    routes = target._routes()
    if not (route := routes.get(kind) or routes.get(None)):
        raise Error(f"the worker has no handler for kind={kind!r}")
    if size is not None and size > (route.batch_size or 0):
        raise Error(f"the handler for {kind!r} does not take {size} jobs at once")
    return route


def run_handler(
    handler: Callable[[Any], Any] | Worker, payload: object, **fields: Unpack[JobFields]
) -> Outcome:
    """Runs a handler, sync or async, on a made-up job.

    Given a worker, it runs that worker's handler for `kind`, inside its middleware. `complete`
    sends no SQL for such a job, so the handler may use a real database.
    """
    return _Trial(handler, [payload], fields, None).run_blocking()[0]


async def run_handler_async(
    handler: Callable[[Any], Any] | Worker, payload: object, **fields: Unpack[JobFields]
) -> Outcome:
    """Does what `run_handler` does, on the running loop."""
    return (await _Trial(handler, [payload], fields, None).run())[0]


def run_batch(
    handler: Callable[[Any], Any] | Worker, payloads: Sequence[object], **fields: Unpack[JobFields]
) -> list[Outcome]:
    """Runs a batch handler on a job for each payload, and returns their outcomes."""
    return _Trial(handler, payloads, fields, len(payloads)).run_blocking()


async def run_batch_async(
    handler: Callable[[Any], Any] | Worker, payloads: Sequence[object], **fields: Unpack[JobFields]
) -> list[Outcome]:
    """Does what `run_batch` does, on the running loop."""
    return await _Trial(handler, payloads, fields, len(payloads)).run()
