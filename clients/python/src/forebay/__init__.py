"""Background jobs that commit with your Postgres transaction.

Each function takes your connection first. `forebay.aio` has the same ones for async connections.
"""

from forebay import _reads, _writes, aio, tracing
from forebay._drivers import blocking as _blocking
from forebay._job import Job
from forebay._options import Duration, Enqueued, Options
from forebay._reads import JobError, JobInfo, Member, WorkflowInfo
from forebay._worker.route import Middleware
from forebay._worker.worker import Worker
from forebay._writes import NewJob
from forebay.errors import (
    Cancelled,
    Error,
    Failure,
    JobFailed,
    LeaseLost,
    NotFound,
    NoTransaction,
    PauseQueue,
    PauseTenant,
    Permanent,
    Retry,
    Snooze,
    WorkerError,
)

__all__ = [
    "Cancelled",
    "Duration",
    "Enqueued",
    "Error",
    "Failure",
    "Job",
    "JobError",
    "JobFailed",
    "JobInfo",
    "LeaseLost",
    "Member",
    "Middleware",
    "NewJob",
    "NoTransaction",
    "NotFound",
    "Options",
    "PauseQueue",
    "PauseTenant",
    "Permanent",
    "Retry",
    "Snooze",
    "Worker",
    "WorkerError",
    "WorkflowInfo",
    "aio",
    "cancel",
    "cancel_workflow",
    "close_workflow",
    "complete",
    "complete_many",
    "create_workflow",
    "enqueue",
    "enqueue_many",
    "get_job",
    "get_workflow",
    "publish",
    "remove_schedule",
    "retry_workflow",
    "set_schedule",
    "subscribe",
    "tracing",
    "unsubscribe",
    "wait_for",
    "wait_for_workflow",
    "workflow_jobs",
]

enqueue = _blocking(_writes.enqueue)
enqueue_many = _blocking(_writes.enqueue_many)
publish = _blocking(_writes.publish)
subscribe = _blocking(_writes.subscribe)
unsubscribe = _blocking(_writes.unsubscribe)
set_schedule = _blocking(_writes.set_schedule)
remove_schedule = _blocking(_writes.remove_schedule)
cancel = _blocking(_writes.cancel)
create_workflow = _blocking(_writes.create_workflow)
close_workflow = _blocking(_writes.close_workflow)
cancel_workflow = _blocking(_writes.cancel_workflow)
retry_workflow = _blocking(_writes.retry_workflow)
complete = _blocking(_writes.complete)
complete_many = _blocking(_writes.complete_many)

get_job = _blocking(_reads.get_job)
wait_for = _blocking(_reads.wait_for)
get_workflow = _blocking(_reads.get_workflow)
workflow_jobs = _blocking(_reads.workflow_jobs)
wait_for_workflow = _blocking(_reads.wait_for_workflow)
