"""What runs inside a handler process. `processes.py` is the worker's side."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, TypeAlias

from forebay._job import Job, Message
from forebay._worker.outcome import outcome
from forebay._worker.route import Route
from forebay.errors import Cancelled

Channel: TypeAlias = "Connection[Any, Any]"


def main(
    channel: Channel, lifeline: Channel, setup: Callable[[], object] | None, routes: bytes
) -> None:
    os.setsid()
    # A supervisor may signal every process of a service, but the worker decides when these stop.
    # Ignoring the signals would be inherited by the programs that handlers start.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    _die_with(lifeline)
    if setup:
        setup()
    Host(channel, pickle.loads(routes)).serve()


def _die_with(lifeline: Channel) -> None:
    """Kills this process's group when the worker's end of the lifeline closes."""
    if sys.platform == "linux":
        import fcntl

        # The kernel sends the signal, so it comes even while a handler holds the interpreter lock.
        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        lifeline.poll(None)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


class Host:
    """Runs handlers in the main thread, where a signal can interrupt them."""

    def __init__(self, channel: Channel, routes: list[Route]):
        self.schema: str | None = None
        self._channel = channel
        self._routes = [replace(r, handler=self._interruptible(r.handler)) for r in routes]
        self._calls: SimpleQueue[tuple[Route, list[Job[Any]]] | None] = SimpleQueue()
        self._replies: SimpleQueue[Message] = SimpleQueue()
        self._jobs: dict[int, Job[Any]] = {}
        self._is_in_handler = False
        self._sending = threading.Lock()

    def serve(self) -> None:
        signal.signal(signal.SIGUSR1, lambda *_: self._raise_if_cancelled())
        threading.Thread(target=self._listen, daemon=True).start()
        self._channel.send("ready")
        while call := self._calls.get():
            route, jobs = call
            outcomes = [outcome(job, result) for job, result in route.run_blocking(jobs).items()]
            # This process may be killed at any time after the outcomes are sent.
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            with self._sending:
                self._channel.send(("outcomes", outcomes))

    def request(self, message: Message) -> Future[Message]:
        reply: Future[Message] = Future()
        with self._sending:
            # A cancel in the middle of a message would leave half of it in the channel.
            try:
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
                self._channel.send(("request", message))
            finally:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
            reply.set_result(self._replies.get())
        return reply

    def _interruptible(self, handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def call(given: Any) -> Any:
            try:
                self._is_in_handler = True
                self._raise_if_cancelled()
                return handler(given)
            finally:
                self._is_in_handler = False

        return call

    def _raise_if_cancelled(self) -> None:
        reasons = [job.cancel_reason for job in self._jobs.values()]
        if self._is_in_handler and all(reasons):
            self._is_in_handler = False
            raise Cancelled(reasons[0])

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                match self._channel.recv():
                    case "run", route, schema, jobs:
                        self.schema = schema
                        self._jobs = {fields["ref"]: Job(fields, self) for fields in jobs}
                        self._calls.put((self._routes[route], list(self._jobs.values())))
                    case "cancel", ref, reason:
                        self._jobs[ref]._cancel(reason)
                        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)
                    case "reply", reply:
                        self._replies.put(reply)
                    case _:
                        break
        self._calls.put(None)
