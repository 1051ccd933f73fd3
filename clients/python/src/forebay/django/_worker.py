"""A worker that is set up for a Django project."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import django
from django import db

from forebay import Job, Worker
from forebay.django import _settings


@contextmanager
def close_old_connections(job: Job[Any]) -> Iterator[None]:
    """Middleware that treats a job as Django treats a request: it follows `CONN_MAX_AGE`."""
    db.reset_queries()
    db.close_old_connections()
    try:
        yield
    finally:
        db.close_old_connections()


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
    worker.use(close_old_connections)
    return worker
