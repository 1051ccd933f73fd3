"""A worker that is set up for a Django project."""

from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from typing import Any

import django
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django import db

from forebay import Job, Worker
from forebay.django import _settings


class ManageConnections:
    """Middleware that looks after a job's database connections, as Django does a request's."""

    def __init__(self, job: Job[Any]):
        self._stack = AsyncExitStack()

    def __enter__(self) -> None:
        db.reset_queries()
        db.close_old_connections()

    def __exit__(self, *_: object) -> None:
        db.close_old_connections()

    async def __aenter__(self) -> None:
        # An async handler's queries get a thread of their own, whose connections end with the job.
        await self._stack.enter_async_context(ThreadSensitiveContext())
        self._stack.push_async_callback(sync_to_async(db.connections.close_all))

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()


def create_worker(
    queues: Iterable[str] | Mapping[str, int] = ("default",), **options: Any
) -> Worker:
    """Makes a Worker on the project's database, whose handlers can use the ORM."""
    defaults: dict[str, Any] = {
        "database_url": _settings.database_url(),
        "redis_url": _settings.setting("REDIS_URL"),
        "schema": _settings.schema(),
        "process_setup": django.setup,
    }
    worker = Worker(queues, **(defaults | options))
    worker.use(ManageConnections)
    return worker
