"""The operations that look at jobs and workflows, and wait for them to end."""

import math
import time
from dataclasses import dataclass, fields
from datetime import datetime, timezone
from typing import Any, Literal, TypeAlias

from forebay._options import Duration, JobId, as_id, as_timedelta
from forebay._statement import Operation, Statement, statement
from forebay.errors import Error, JobFailed, NotFound

JobState: TypeAlias = Literal[
    "staged", "scheduled", "blocked", "in_flight", "dead", "completed", "cancelled"
]

_FIRST_POLL = 0.01
_SLOWEST_POLL = 0.25

_JOB = """
SELECT job.id, job.queue, job.kind, job.state, job.attempt, job.max_attempts, job.priority, job.tenant,
       job.payload, tracked.progress, tracked.output,
       ARRAY(SELECT json_build_array(attempt, extract(epoch FROM at), error)
             FROM jsonb_to_recordset(job.errors) AS entry (attempt integer, at timestamptz, error text)) AS errors,
       extract(epoch FROM job.enqueued_at) AS enqueued_at, extract(epoch FROM tracked.started_at) AS started_at,
       extract(epoch FROM tracked.ended_at) AS ended_at
FROM forebay.jobs AS job LEFT JOIN forebay.tracked_jobs AS tracked ON tracked.id = (TABLE wanted)
WHERE job.id = (TABLE wanted) LIMIT 1
"""
_WORKFLOW = """
SELECT id, name, state, total, completed, dead, cancelled FROM forebay.workflows WHERE id = (TABLE wanted)
"""
_MEMBERS = """
SELECT id, kind, state, output FROM forebay.workflow_jobs WHERE workflow = (TABLE wanted) ORDER BY id
"""
_POLL = """
SELECT {state} AS state, pg_current_xact_id_if_assigned() IS NOT NULL AS has_written,
       CASE WHEN current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
            THEN transaction_timestamp() END AS snapshot
"""
# A tracked job is found by an index, which spares most polls the scan that the other view needs.
_JOB_STATE = """coalesce((SELECT state FROM forebay.tracked_jobs WHERE id = (TABLE wanted)),
                         (SELECT state FROM forebay.jobs WHERE id = (TABLE wanted) LIMIT 1))"""
_WORKFLOW_STATE = "(SELECT state FROM forebay.workflows WHERE id = (TABLE wanted))"


@dataclass(frozen=True, slots=True)
class JobError:
    """Why an attempt failed."""

    attempt: int
    at: datetime
    message: str


@dataclass(frozen=True, slots=True, repr=False)
class JobInfo:
    """A job as it is stored. Only a tracked job has progress, output and the last two times."""

    id: int
    queue: str
    kind: str
    state: JobState
    attempt: int
    max_attempts: int
    priority: int
    tenant: str | None
    payload: Any
    """None once a private job has completed or been cancelled."""
    progress: Any
    output: Any
    errors: list[JobError]
    enqueued_at: datetime
    started_at: datetime | None
    ended_at: datetime | None

    def result(self) -> Any:
        """Returns the output of a completed job. Raises JobFailed if it is dead or cancelled."""
        if self.state == "completed":
            return self.output
        if self.state == "dead":
            cause = f": {self.errors[-1].message}" if self.errors else ""
            raise JobFailed(f"job {self.id} is dead{cause}")
        if self.state == "cancelled":
            raise JobFailed(f"job {self.id} was cancelled")
        raise Error(f"job {self.id} has not ended")

    def __repr__(self) -> str:
        return f"JobInfo(id={self.id}, kind={self.kind!r}, state={self.state!r})"


@dataclass(frozen=True, slots=True)
class WorkflowInfo:
    """A workflow's state, and how many of its members have ended in each way."""

    id: int
    name: str
    state: Literal["running", "completed", "failed", "cancelled"]
    total: int
    completed: int
    dead: int
    cancelled: int

    @classmethod
    def _from(cls, row: dict[str, Any]) -> "WorkflowInfo":
        return cls(int(row["id"]), *(row[field.name] for field in fields(cls)[1:]))


@dataclass(frozen=True, slots=True)
class Member:
    """A job of a workflow. It has an output once it has completed."""

    id: int
    kind: str
    state: JobState
    output: Any


def _time(epoch_seconds: Any) -> datetime:
    return datetime.fromtimestamp(float(epoch_seconds), timezone.utc)


def _select(name: str, sql: str, wanted: int, schema: str | None) -> Statement:
    sql = (
        "WITH wanted AS (SELECT CAST($1 -> 0 ->> 'id' AS bigint)) "
        f"SELECT CAST(coalesce(json_agg(found), '[]') AS text) FROM ({sql}) AS found"
    )
    return statement(name, sql, [{"id": wanted}], schema, writes=False)


def _wait(
    what: str, state: str, wanted: int, timeout: Duration | None, schema: str | None
) -> Operation[None]:
    """Polls until the job or workflow has ended, or is gone."""
    seconds = math.inf if timeout is None else as_timedelta("timeout", timeout).total_seconds()
    deadline, pause = time.monotonic() + seconds, _FIRST_POLL
    poll = _select(f"wait_for_{what}", _POLL.format(state=state), wanted, schema)
    snapshot = None
    while True:
        (found,) = yield poll
        if found["state"] in (None, "completed", "dead", "failed", "cancelled"):
            return
        if found["has_written"] or (snapshot and snapshot == found["snapshot"]):
            raise Error(
                f"commit before you wait for a {what}: this transaction may never see it end"
            )
        snapshot = found["snapshot"]
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"{what} {wanted} is still {found['state']}")
        yield min(pause, left)
        pause = min(pause * 1.5, _SLOWEST_POLL)


def get_job(job: JobId, *, schema: str | None = None) -> Operation[JobInfo | None]:
    """Reads a job. One that has completed or been cancelled is found only if it is tracked."""
    for row in (yield _select("get_job", _JOB, as_id(job), schema)):
        for name in ("enqueued_at", "started_at", "ended_at"):
            row[name] = row[name] and _time(row[name])
        row["errors"] = [JobError(n, _time(at), message) for n, at, message in row["errors"]]
        return JobInfo(**row)
    return None


def wait_for(
    job: JobId, *, timeout: Duration | None = None, schema: str | None = None
) -> Operation[JobInfo]:
    """Waits until a tracked job has completed, died or been cancelled, or raises TimeoutError."""
    yield from _wait("job", _JOB_STATE, as_id(job), timeout, schema)
    if found := (yield from get_job(job, schema=schema)):
        return found
    raise NotFound(
        f"there is no job {as_id(job)}: it was never committed, or it has ended and no record is "
        "kept; to keep one, enqueue it with track_for"
    )


def get_workflow(workflow: int, *, schema: str | None = None) -> Operation[WorkflowInfo | None]:
    """Reads a workflow's state and counts."""
    rows = yield _select("get_workflow", _WORKFLOW, as_id(workflow), schema)
    return WorkflowInfo._from(rows[0]) if rows else None


def workflow_jobs(workflow: int, *, schema: str | None = None) -> Operation[list[Member]]:
    """Reads all of a workflow's members with their outputs, in the order they were added."""
    rows = yield _select("workflow_jobs", _MEMBERS, as_id(workflow), schema)
    return [Member(**row) for row in rows]


def wait_for_workflow(
    workflow: int, *, timeout: Duration | None = None, schema: str | None = None
) -> Operation[WorkflowInfo]:
    """Waits until a workflow has completed, failed or been cancelled, or raises TimeoutError."""
    yield from _wait("workflow", _WORKFLOW_STATE, as_id(workflow), timeout, schema)
    if found := (yield from get_workflow(workflow, schema=schema)):
        return found
    raise NotFound(f"there is no workflow {workflow}: it was never committed, or is no longer kept")
