"""A backend for `django.tasks`, which Django has from version 6.

A task is a job whose kind is the task's dotted path, and its result is the job's tracked record.
"""

from __future__ import annotations

import re
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, ParamSpec, TypeVar

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, transaction
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

import forebay
from forebay import Duration, Job, JobInfo, _json
from forebay._options import Policy, check
from forebay._worker.outcome import TRACEBACK_HEADING, describe
from forebay.django import _settings

__all__ = ["ForebayBackend", "ForebayContext", "ForebayTask", "configured_queues", "run_task"]

P = ParamSpec("P")
R = TypeVar("R")

_BACKEND_OPTIONS = (*Policy.__annotations__, "track_for", "private")
_KEEP_RESULTS = timedelta(days=1)
_LARGEST_ID = 2**63 - 1
_EXCEPTION_NAME = re.compile(r"[\w.]+(?=: )")


@dataclass(frozen=True, slots=True, kw_only=True)
class ForebayTask(Task):  # type: ignore[type-arg]
    """From Django 6.1, `@task` takes these too. They override the backend's OPTIONS."""

    max_attempts: int | None = None
    timeout: Duration | None = None
    backoff: Duration | None = None
    backoff_factor: float | None = None
    max_backoff: Duration | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ForebayContext(TaskContext):  # type: ignore[type-arg, misc]  # The stubs do not freeze it.
    """What a task with `takes_context` gets."""

    job: Job[Any]


class ForebayBackend(BaseTaskBackend):
    """Enqueues each task in the transaction that is open, or else in one of its own."""

    task_class = ForebayTask
    supports_defer = True
    supports_async_task = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]):
        super().__init__(alias, params)
        try:
            given = {"track_for": _KEEP_RESULTS, **self.options}
            self._job_options: dict[str, Any] = check(given, _BACKEND_OPTIONS)
        except (TypeError, ValueError) as error:
            raise ImproperlyConfigured(f"TASKS[{alias!r}]['OPTIONS']: {error}") from error
        self.supports_get_result = "track_for" in self._job_options

    def enqueue(self, task: Task[P, R], args: Any, kwargs: Any) -> TaskResult[P, R]:
        self.validate_task(task)
        call = {"args": normalize_json(args), "kwargs": normalize_json(kwargs)}
        run_at = task.run_after
        if run_at and timezone.is_naive(run_at):
            run_at = timezone.make_aware(run_at)
        own = {name: getattr(task, name, None) for name in Policy.__annotations__}
        new_job = forebay.NewJob(
            task.module_path,
            call | {"backend": self.alias},
            queue=task.queue_name,
            priority=int(task.priority),
            run_at=run_at,
            **(self._job_options | check(own, own)),
        )
        alias = _settings.database_alias()
        is_alone = transaction.get_autocommit(alias)
        with transaction.atomic(alias) if is_alone else nullcontext():
            (job,) = forebay.enqueue_many(connections[alias], [new_job], schema=_settings.schema())
        result = _result(task, job.id, call, TaskResultStatus.READY, timezone.now())
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        if not self.supports_get_result:
            raise NotImplementedError("this backend keeps no results, since its track_for is None")
        text, job = str(result_id), None
        if re.fullmatch("[0-9]{1,19}", text) and int(text) <= _LARGEST_ID:
            connection = connections[_settings.database_alias()]
            job = forebay.get_job(connection, int(text), schema=_settings.schema())
        if job is None:
            raise TaskResultDoesNotExist(result_id)
        try:
            task = _find_task(job.kind, self.alias, job.queue, job.priority)
        except InvalidTask as error:
            raise TaskResultDoesNotExist(result_id) from error
        return _stored_result(task, job)


def configured_queues() -> list[str] | None:
    """The queues of the project's Forebay backends, or None if it has no such backend."""
    backends = [each for each in task_backends.all() if isinstance(each, ForebayBackend)]
    return sorted({queue for each in backends for queue in each.queues}) if backends else None


def run_task(job: Job[Any]) -> object:
    """The handler of every task."""
    if not isinstance(job.payload, dict):
        raise forebay.Permanent('the payload of a task must be an object with "args" and "kwargs"')
    task = _find_task(job.kind, job.payload.get("backend"), job.queue, job.priority)
    now = timezone.now()
    result = _result(
        task, job.id, job.payload, TaskResultStatus.RUNNING, job.enqueued_at, job.attempt, now
    )
    sender = type(task.get_backend())
    task_started.send(sender, task_result=result)
    context = [ForebayContext(task_result=result, job=job)] if task.takes_context else []
    failure = None
    try:
        value = task.call(*context, *result.args, **result.kwargs)
    except forebay.Snooze:
        raise
    except BaseException as error:
        failure = error
    else:
        try:
            value = normalize_json(value)
            _json.dumps_output(value)
        except (TypeError, ValueError) as error:
            failure = forebay.Permanent(
                f"the task succeeded, but its result cannot be stored: {error}"
            )
    # Django's own receiver logs the exception that is being handled, whose message may quote the
    # arguments. So this signal is sent outside the `except`.
    if failure is not None:
        result.errors.append(_task_error(describe(failure)))
        if isinstance(failure, forebay.Permanent) or job.attempt >= job.max_attempts:
            task_finished.send_robust(sender, task_result=_ended(result, TaskResultStatus.FAILED))
        raise failure
    task_finished.send_robust(
        sender, task_result=_ended(result, TaskResultStatus.SUCCESSFUL, value)
    )
    return value


def _find_task(path: str, backend: str | None, queue: str, priority: int) -> Task[..., Any]:
    try:
        task = import_string(path)
    except ImportError as error:
        raise InvalidTask(f"the task {path} cannot be imported: {error}") from error
    if not isinstance(task, Task):
        raise InvalidTask(f"{path} is not a task")
    # The job's queue or backend may have left the settings since it was enqueued.
    with suppress(InvalidTask, ImproperlyConfigured):
        return task.using(backend=backend, queue_name=queue, priority=priority)
    return task


def _result(
    task: Task[P, R],
    job_id: int,
    call: dict[str, Any],
    status: TaskResultStatus,
    enqueued_at: datetime,
    attempts: int = 0,
    started_at: datetime | None = None,
) -> TaskResult[P, R]:
    return TaskResult(
        task=task,
        id=str(job_id),
        status=status,
        enqueued_at=_local(enqueued_at),
        started_at=_local(started_at),
        last_attempted_at=_local(started_at),
        finished_at=None,
        args=call.get("args", []),
        kwargs=call.get("kwargs", {}),
        backend=task.backend,
        errors=[],
        # Django counts attempts by this list, and Forebay does not record which worker made each.
        worker_ids=["forebay"] * attempts,
    )


def _ended(
    result: TaskResult[..., Any],
    status: TaskResultStatus,
    value: object = None,
    at: datetime | None = None,
) -> TaskResult[..., Any]:
    ended = replace(result, status=status, finished_at=_local(at or timezone.now()))
    object.__setattr__(ended, "_return_value", value)
    return ended


def _stored_result(task: Task[..., Any], job: JobInfo) -> TaskResult[..., Any]:
    call = job.payload if isinstance(job.payload, dict) else {}
    # A job in flight may still be waiting for a worker.
    last_failure = job.errors[-1].at if job.errors else job.enqueued_at
    has_started = job.started_at is not None and job.started_at > last_failure
    is_running = job.state == "in_flight" and has_started
    attempts = job.attempt - (job.state == "in_flight" and not has_started)
    status = TaskResultStatus.RUNNING if is_running else TaskResultStatus.READY
    result = _result(task, job.id, call, status, job.enqueued_at, attempts, job.started_at)
    result.errors.extend(_task_error(error.message) for error in job.errors)
    if job.state == "completed":
        return _ended(result, TaskResultStatus.SUCCESSFUL, job.output, job.ended_at)
    if job.state == "cancelled":
        result.errors.append(TaskError(exception_class_path="forebay.Cancelled", traceback=""))
    if job.state in ("dead", "cancelled"):
        return _ended(result, TaskResultStatus.FAILED, None, job.ended_at)
    return result


def _task_error(message: str) -> TaskError:
    """An error that is not a task's exception, such as a timeout, is given as forebay.Error."""
    path = "forebay.Error"
    if TRACEBACK_HEADING in message and (name := _EXCEPTION_NAME.match(message)):
        path = name[0] if "." in name[0] else f"builtins.{name[0]}"
    return TaskError(exception_class_path=path, traceback=message)


def _local(moment: datetime | None) -> datetime | None:
    """Without USE_TZ, Django's times are naive."""
    is_foreign = moment and timezone.is_aware(moment) and not settings.USE_TZ
    return timezone.make_naive(moment) if moment and is_foreign else moment
