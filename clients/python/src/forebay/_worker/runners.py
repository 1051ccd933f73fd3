"""Where handlers run: async ones on a loop, and sync ones in threads."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, TypeAlias

from forebay._job import Job, Message
from forebay._worker.outcome import outcome
from forebay._worker.route import Route

Call: TypeAlias = tuple[Route, Sequence[Job[Any]]]
Finish: TypeAlias = Callable[[Message], None]
"""Takes the outcome of a job. A runner calls it exactly once for each."""


class Loop:
    """Runs each call as a task, which is cancelled once all of its jobs are."""

    def __init__(self, finish: Finish):
        self._loop = asyncio.get_running_loop()
        self._finish = finish
        # The loop itself keeps only weak references to its tasks.
        self._tasks: set[asyncio.Task[None]] = set()
        self._running: dict[Job[Any], tuple[asyncio.Task[Any], Sequence[Job[Any]]]] = {}

    def submit(self, calls: Sequence[Call]) -> None:
        self._loop.call_soon_threadsafe(self._start, calls)

    def cancel(self, job: Job[Any]) -> None:
        self._loop.call_soon_threadsafe(self._cancel, job)

    async def close(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    def _start(self, calls: Sequence[Call]) -> None:
        for route, jobs in calls:
            task = self._loop.create_task(self._run(route, jobs))
            self._tasks.add(task)

    def _cancel(self, job: Job[Any]) -> None:
        if job in self._running:
            task, jobs = self._running[job]
            if all(each.cancel_reason for each in jobs):
                # A second cancel would interrupt the handler's cleanup.
                for each in jobs:
                    del self._running[each]
                task.cancel()

    async def _run(self, route: Route, jobs: Sequence[Job[Any]]) -> None:
        # A task that was cancelled before it got here would end without an outcome.
        task = asyncio.current_task()
        assert task is not None
        for job in jobs:
            self._running[job] = task, jobs
        for job, result in (await route.run(jobs)).items():
            self._running.pop(job, None)
            self._finish(outcome(job, result))
        self._tasks.discard(task)


class Threads:
    """Runs each call in a thread. There are as many as calls have ever run at once."""

    def __init__(self, finish: Finish):
        self._finish = finish
        self._calls: SimpleQueue[Call | None] = SimpleQueue()
        self._threads = 0
        # It has an item for each thread that is free. Unlike a counter, it needs no lock.
        self._free: deque[None] = deque()

    def submit(self, calls: Sequence[Call]) -> None:
        for call in calls:
            try:
                self._free.pop()
            except IndexError:
                # As a daemon, a handler that never returns cannot keep the process from exiting.
                threading.Thread(target=self._work, name="forebay-handler", daemon=True).start()
                self._threads += 1
            self._calls.put(call)

    def close(self) -> None:
        for _ in range(self._threads):
            self._calls.put(None)

    def _work(self) -> None:
        while call := self._calls.get():
            route, jobs = call
            outcomes = [outcome(job, result) for job, result in route.run_blocking(jobs).items()]
            self._free.append(None)
            for each in outcomes:
                self._finish(each)
            # An idle thread must not keep its last payloads in memory.
            del call, jobs
