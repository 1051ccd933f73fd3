"""One run of a worker: passes the pipe's jobs to their handlers, and the outcomes back."""

from collections.abc import Mapping, Sequence
from typing import Any

from forebay._job import CancelReason, Job, Message
from forebay._worker.batches import Batcher
from forebay._worker.pipe import Pipe
from forebay._worker.processes import Processes, describe_exit
from forebay._worker.route import Route
from forebay._worker.runners import Call, Loop, Threads
from forebay.errors import WorkerError


class Session:
    """Make it on the loop that async handlers are to use, and call `run` in another thread."""

    def __init__(self, pipe: Pipe, routes: Mapping[str | None, Route], processes: Processes | None):
        self._pipe = pipe
        self._routes = routes
        self._running: dict[int, Job[Any]] = {}
        self._error: Exception | None = None
        self._batchers = {
            route: Batcher(route, lambda route, jobs: self._start([(route, jobs)]))
            for route in routes.values()
            if route.batch_size
        }
        self.loop = Loop(self._finish)
        self._processes = processes
        self._sync_runner = processes or Threads(self._finish)
        if processes:
            processes.start(self._finish, self._fail)

    def stop(self) -> None:
        self._pipe.send({"type": "stop"})

    def run(self) -> None:
        """Returns once the child has exited, and raises if it or this process failed."""
        try:
            for messages in self._pipe:
                self._receive(messages)
        finally:
            # Nothing renews the leases now, so the jobs that still run will soon run elsewhere.
            for job in list(self._running.values()):
                self._cancel(job, "lease_lost")
            self._flush_batches()
            status = self._pipe.close()
            self._sync_runner.close()
        if self._error:
            raise self._error
        if status != 0:
            raise WorkerError(f"the forebay process {describe_exit(status)}")

    def _receive(self, messages: list[Message]) -> None:
        calls: list[Call] = []
        for message in messages:
            match message["type"]:
                case "job":
                    self._running[message["ref"]] = job = Job(message, self._pipe)
                    route = self._routes.get(message["kind"]) or self._routes[None]
                    if route.batch_size:
                        self._batchers[route].add(job)
                    else:
                        calls.append((route, (job,)))
                case "cancel":
                    # A cancel may cross the job's outcome in the pipe.
                    if cancelled := self._running.get(message["ref"]):
                        self._cancel(cancelled, message["reason"])
                case "reply":
                    self._pipe.answer(message)
                case "ready":
                    self._pipe.schema = message["schema"]
                case "stopping":
                    if self._processes:
                        self._processes.is_stopping = True
                    self._flush_batches()
                case "error":
                    self._error = WorkerError(message["message"])
        self._start(calls)

    def _start(self, calls: Sequence[Call]) -> None:
        if async_calls := [call for call in calls if call[0].is_async]:
            self.loop.submit(async_calls)
        self._sync_runner.submit([call for call in calls if not call[0].is_async])

    def _flush_batches(self) -> None:
        for batcher in self._batchers.values():
            batcher.flush()

    def _cancel(self, job: Job[Any], reason: CancelReason) -> None:
        job._cancel(reason)
        self.loop.cancel(job)

    def _finish(self, outcome: Message) -> None:
        del self._running[outcome["ref"]]
        self._pipe.send(outcome)

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self.stop()
