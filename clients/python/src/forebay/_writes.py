"""The operations that change something, each as part of the caller's transaction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from forebay import _json
from forebay._job import Job
from forebay._options import (
    Duration,
    Enqueued,
    EventOptions,
    JobId,
    Options,
    ScheduleOptions,
    SubscriptionOptions,
    as_id,
    check,
)
from forebay._statement import Operation, call, statement
from forebay.tracing import current_headers

if TYPE_CHECKING:
    from typing_extensions import Unpack

Cancellation: TypeAlias = Literal["withdrawn", "requested", "signalled", "not_found"]

# `enqueue_many` starts another statement after this many jobs, or characters of payload.
_STATEMENT_JOBS = 5000
_STATEMENT_CHARACTERS = 8 << 20

# The default payload, which is not None because that is JSON's null.
_EMPTY: Any = {}

_COMPLETE = """
SELECT CAST(forebay.complete_many(array_agg(id), array_agg(entry_id), array_agg(CAST(output AS jsonb))) AS text)
FROM json_to_recordset($1) AS given (id bigint, entry_id text, output text)
"""


@dataclass(init=False, slots=True)
class NewJob:
    """One job of `enqueue_many`, with options of its own."""

    kind: str
    payload: Any
    options: dict[str, Any]

    def __init__(self, kind: str, payload: object = _EMPTY, **options: Unpack[Options]):
        self.kind = kind
        self.payload = {} if payload is _EMPTY else payload
        self.options = check(options, Options.__annotations__)


def _row(payload: object, options: Mapping[str, object], **names: str) -> dict[str, Any]:
    return {**options, **check(names, names), "payload": _json.dumps_limited("a payload", payload)}


def _with_trace(row: dict[str, Any]) -> dict[str, Any]:
    if trace := current_headers():
        given = row.get("headers", {})
        return row if "traceparent" in given else {**row, "headers": {**trace, **given}}
    return row


def _chunks(rows: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    chunk: list[dict[str, Any]] = []
    characters = 0
    for row in rows:
        chunk.append(row)
        characters += len(row["payload"])
        if len(chunk) == _STATEMENT_JOBS or characters >= _STATEMENT_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def _call_once(function: str, row: Mapping[str, object], schema: str | None) -> Operation[Any]:
    (answer,) = yield call(function, [row], schema)
    return answer


def enqueue(
    kind: str, payload: object = _EMPTY, *, schema: str | None = None, **options: Unpack[Options]
) -> Operation[Enqueued]:
    """Enqueues a job. It exists if, and only if, the connection's transaction commits."""
    (job,) = yield from enqueue_many([NewJob(kind, payload, **options)], schema=schema)
    return job


def enqueue_many(
    jobs: Iterable[NewJob], *, schema: str | None = None, **options: Unpack[Options]
) -> Operation[list[Enqueued]]:
    """Enqueues jobs, and answers for each in order. `options` apply unless a job has its own."""
    shared = check(options, Options.__annotations__)
    rows = (_with_trace(_row(job.payload, shared | job.options, kind=job.kind)) for job in jobs)
    # All are encoded before any is sent, so that a bad payload leaves the transaction as it was.
    statements = [call("try_enqueue", chunk, schema) for chunk in _chunks(rows)]
    enqueued: list[Enqueued] = []
    for each in statements:
        answers = yield each
        enqueued.extend(Enqueued(**answer) for answer in answers)
    return enqueued


def publish(
    topic: str,
    payload: object = _EMPTY,
    *,
    schema: str | None = None,
    **options: Unpack[EventOptions],
) -> Operation[int]:
    """Enqueues a job for each subscription that matches, and returns how many that made."""
    row = _row(payload, check(options, EventOptions.__annotations__), topic=topic)
    return int((yield from _call_once("publish", _with_trace(row), schema)))


def subscribe(
    name: str, topic: str, *, schema: str | None = None, **options: Unpack[SubscriptionOptions]
) -> Operation[None]:
    """Creates or replaces a subscription. It is harmless to repeat at every start."""
    row = {**check(options, SubscriptionOptions.__annotations__), "name": name, "topic": topic}
    yield call("subscribe", [row], schema)


def unsubscribe(name: str, *, schema: str | None = None) -> Operation[bool]:
    """Removes a subscription, and returns whether there was one."""
    return bool((yield from _call_once("unsubscribe", {"name": name}, schema)))


def set_schedule(
    name: str,
    cron: str,
    kind: str,
    payload: object = _EMPTY,
    *,
    schema: str | None = None,
    **options: Unpack[ScheduleOptions],
) -> Operation[None]:
    """Creates or replaces a cron schedule. It is harmless to repeat at every start."""
    checked = check(options, ScheduleOptions.__annotations__)
    yield call("set_schedule", [_row(payload, checked, name=name, cron=cron, kind=kind)], schema)


def remove_schedule(name: str, *, schema: str | None = None) -> Operation[bool]:
    """Removes a schedule, and returns whether there was one."""
    return bool((yield from _call_once("remove_schedule", {"name": name}, schema)))


def cancel(job: JobId, *, schema: str | None = None) -> Operation[Cancellation]:
    """Cancels a job, as of the transaction's commit. It is safe to repeat."""
    answer: Cancellation = yield from _call_once("cancel", {"job_id": as_id(job)}, schema)
    return answer


def create_workflow(
    name: str, *, open: bool = False, keep_for: Duration | None = None, schema: str | None = None
) -> Operation[int]:
    """Creates a workflow, and returns the id to give as `workflow=` when enqueuing its jobs.

    Add them in this transaction, unless it is `open`. Then it lasts until `close_workflow`.
    """
    row = {"name": name, "open": open, "keep_for": keep_for}
    return int((yield from _call_once("create_workflow", check(row, row), schema)))


def close_workflow(workflow: int, *, schema: str | None = None) -> Operation[bool]:
    """Lets an open workflow end, and returns whether it was open."""
    return bool((yield from _call_once("close_workflow", {"workflow": as_id(workflow)}, schema)))


def cancel_workflow(workflow: int, *, schema: str | None = None) -> Operation[bool]:
    """Cancels the members that have not ended. False if it had completed or been cancelled."""
    return bool((yield from _call_once("cancel_workflow", {"workflow": as_id(workflow)}, schema)))


def retry_workflow(workflow: int, *, schema: str | None = None) -> Operation[int]:
    """Retries a workflow's dead jobs, and returns how many."""
    return int((yield from _call_once("retry_workflow", {"workflow": as_id(workflow)}, schema)))


def complete(job: Job[Any], output: object = None) -> Operation[None]:
    """Completes a running job in this transaction, so that its writes commit exactly once.

    Call it last, and not inside a savepoint. If the attempt has been taken back or cancelled, it
    raises LeaseLost, and the transaction can no longer commit.
    """
    return complete_many([job], [output])


def complete_many(
    jobs: Sequence[Job[Any]], outputs: Sequence[object] | None = None
) -> Operation[None]:
    """Does what `complete` does for all of these jobs, or for none."""
    if outputs is not None and len(outputs) != len(jobs):
        raise ValueError(f"there are {len(jobs)} jobs, but {len(outputs)} outputs")
    encoded = [_json.dumps_output(output) for output in outputs or [None] * len(jobs)]
    rows = []
    for job, output in zip(jobs, encoded, strict=True):
        # This comes first, so that a handler which swallows the statement's error does not succeed.
        job._completions += 1
        job._completed_with = output
        rows.append({"id": job.id, "entry_id": job._fields["entry_id"], "output": output})
    # A job made by the test helpers has no schema, since it has no row to complete.
    if jobs and (schema := jobs[0]._link.schema):
        yield statement("complete_many", _COMPLETE, rows, schema, writes=True)
