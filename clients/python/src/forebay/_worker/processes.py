"""Runs sync handlers in processes, which a timeout or a cancel can stop by force.

The processes are spawned and not forked, so that none shares a database connection or a lock with
the application. `process_main.py` is their side.
"""

import atexit
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from forebay._job import Job, Message
from forebay._worker import process_main
from forebay._worker.route import Route
from forebay._worker.runners import Call, Finish
from forebay.errors import WorkerError

# A cancelled handler gets this long to run its `finally` blocks. The pipe waits 3 seconds in all.
_CLEANUP_SECONDS = 2.0
# How often a busy process's thread looks for cancels.
_TICK_SECONDS = 0.05
# How often an idle process is checked, so that a dead one is replaced before a job needs it.
_IDLE_SECONDS = 1


class Process:
    """One process, which leads a group that holds whatever its handlers start."""

    def __init__(self, setup: Callable[[], object] | None, routes: bytes):
        context = multiprocessing.get_context("spawn")
        self._channel, their_channel = context.Pipe()
        # Nothing is ever written to this. The process dies when it closes, however that happens.
        their_lifeline, self._lifeline = context.Pipe(duplex=False)
        arguments = (their_channel, their_lifeline, setup, routes)
        self._process = context.Process(target=process_main.main, args=arguments, name="forebay")
        self._process.start()
        their_channel.close()
        their_lifeline.close()
        self.is_usable = True

    def wait_until_ready(self) -> None:
        try:
            self._channel.recv()
        except (EOFError, OSError):
            raise WorkerError(
                f"a handler process {self.kill()} as it started; see its error above. It imports "
                'the main module, which must run the worker under `if __name__ == "__main__":`'
            ) from None

    def is_alive(self) -> bool:
        return self.is_usable and self._process.is_alive()

    def run(self, route: int, jobs: Sequence[Job[Any]]) -> list[Message]:
        """Returns the jobs' outcomes. A process that was interrupted is killed before that."""
        try:
            self._channel.send(("run", route, jobs[0]._link.schema, [job._fields for job in jobs]))
            outcomes = self._attend(jobs)
        except (EOFError, OSError):
            outcomes = None
        if outcomes is None or all(job.cancel_reason for job in jobs):
            error = f"the handler's process {self.kill()}"
            # Only an attempt that nobody stopped is lost.
            outcomes = outcomes or [
                {
                    "type": "retry" if job.cancel_reason else "lost",
                    "ref": job._fields["ref"],
                    "error": error,
                }
                for job in jobs
            ]
        return outcomes

    def _attend(self, jobs: Sequence[Job[Any]]) -> list[Message] | None:
        """Passes cancels and replies on, until the outcomes arrive or it is time to give up."""
        untold, deadline = set(jobs), None
        reply: Future[Message] | None = None
        while deadline is None or time.monotonic() < deadline:
            for job in [job for job in untold if job.cancel_reason]:
                untold.remove(job)
                self._channel.send(("cancel", job._fields["ref"], job.cancel_reason))
                deadline = None if untold else time.monotonic() + _CLEANUP_SECONDS
            if reply and wait([reply], _TICK_SECONDS).done:
                self._channel.send(("reply", reply.result()))
                reply = None
            if self._channel.poll(0 if reply else _TICK_SECONDS):
                match self._channel.recv():
                    case "outcomes", outcomes:
                        return list(outcomes)
                    case "request", message:
                        reply = jobs[0]._link.request(message)
            elif not self._process.is_alive():
                # The channel stays open if something that the handler started has inherited it.
                break
        return None

    def stop(self) -> None:
        """Lets the process exit by itself, so that it flushes its logs and traces."""
        with suppress(OSError):
            self._channel.send(("exit",))
            self._process.join(_CLEANUP_SECONDS)
        self.kill()

    def abandon(self) -> None:
        """Makes the process kill its own group. Unlike `kill`, any thread may call this."""
        with suppress(OSError):
            self._lifeline.close()

    def kill(self) -> str:
        """Kills the process and its group, and says how the process ended."""
        if self.is_usable:
            self.is_usable = False
            assert self._process.pid is not None
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()
            self._channel.close()
            self.abandon()
        return describe_exit(self._process.exitcode or 0)


def describe_exit(status: int) -> str:
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


class Processes:
    """A fixed number of processes, each with a thread here that feeds and watches it."""

    def __init__(self, count: int, setup: Callable[[], object] | None, routes: Sequence[Route]):
        try:
            pickle.dumps(setup)
            pickled = pickle.dumps(list(routes))
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise WorkerError(
                "to run in processes, sync handlers, middleware and process_setup must be defined "
                f"at the top level of a module: {error}"
            ) from error
        self._spawn = partial(Process, setup, pickled)
        self._numbers = {route: number for number, route in enumerate(routes)}
        self._calls: SimpleQueue[Call | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._processes: list[Process] = []
        self.is_stopping = False
        try:
            for _ in range(count):
                self._processes.append(self._spawn())
            for process in self._processes:
                process.wait_until_ready()
        except BaseException:
            self.close()
            raise

    def start(self, finish: Finish, fail: Callable[[Exception], None]) -> None:
        # If the worker runs in a daemon thread, multiprocessing would wait at exit for ever.
        atexit.register(self._abandon)
        for slot in range(len(self._processes)):
            thread = threading.Thread(target=self._feed, args=(slot, finish, fail), daemon=True)
            self._threads.append(thread)
            thread.start()

    def submit(self, calls: Sequence[Call]) -> None:
        for call in calls:
            self._calls.put(call)

    def close(self) -> None:
        """Waits until every process has gone. Cancel the running jobs first."""
        self.is_stopping = True
        for _ in self._threads:
            self._calls.put(None)
        for thread in self._threads:
            thread.join()
        for process in self._processes:
            process.kill()
        atexit.unregister(self._abandon)

    def _abandon(self) -> None:
        self.is_stopping = True
        for process in self._processes:
            process.abandon()

    def _next_call(self) -> tuple[Route | None, Sequence[Job[Any]]] | None:
        try:
            return self._calls.get(timeout=_IDLE_SECONDS)
        except Empty:
            return None, ()

    def _feed(self, slot: int, finish: Finish, fail: Callable[[Exception], None]) -> None:
        while call := self._next_call():
            route, jobs = call
            reason = "the handler did not start"
            outcomes = [{"type": "retry", "ref": j._fields["ref"], "error": reason} for j in jobs]
            try:
                if route and not all(job.cancel_reason for job in jobs):
                    outcomes = self._live_process(slot).run(self._numbers[route], jobs)
                # The outcome frees the slot, and the next job's timeout must not pay for a start.
                if not self.is_stopping:
                    self._live_process(slot)
            except Exception as error:
                fail(error)
            for each in outcomes:
                finish(each)
        self._processes[slot].stop()

    def _live_process(self, slot: int) -> Process:
        if not self._processes[slot].is_alive():
            self._processes[slot].kill()
            self._processes[slot] = self._spawn()
            self._processes[slot].wait_until_ready()
        return self._processes[slot]
