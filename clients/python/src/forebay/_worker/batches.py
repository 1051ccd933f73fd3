"""Gathers the jobs of a batch handler."""

import threading
from collections.abc import Callable
from typing import Any

from forebay._job import Job
from forebay._worker.route import Route


class Batcher:
    """Starts a batch when it is full, or when its first job has waited long enough."""

    def __init__(self, route: Route, start: Callable[[Route, list[Job[Any]]], None]):
        self._route = route
        self._start = start
        self._jobs: list[Job[Any]] = []
        self._timer: threading.Timer | None = None
        self._lock = threading.RLock()

    def add(self, job: Job[Any]) -> None:
        with self._lock:
            self._jobs.append(job)
            if len(self._jobs) == self._route.batch_size:
                self.flush()
            elif self._timer is None:
                self._timer = threading.Timer(self._route.batch_wait, self._expire, [self._jobs])
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            jobs, self._jobs, self._timer = self._jobs, [], None
            if jobs:
                self._start(self._route, jobs)

    def _expire(self, jobs: list[Job[Any]]) -> None:
        with self._lock:
            # The batch may have filled up just as its time ran out.
            if jobs is self._jobs:
                self.flush()
