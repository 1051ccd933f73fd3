"""The worker that applications configure and run."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from forebay._job import Job, Message
from forebay._options import Duration, Policy, as_milliseconds, as_timedelta, check
from forebay._worker.pipe import VERSION, Pipe
from forebay._worker.processes import Processes
from forebay._worker.route import Middleware, Route
from forebay._worker.session import Session
from forebay.errors import WorkerError

if TYPE_CHECKING:
    from typing_extensions import Unpack

Handler = TypeVar("Handler", bound=Callable[[Job[Any]], object])
BatchHandler = TypeVar("BatchHandler", bound=Callable[[list[Job[Any]]], object])
AnyMiddleware = TypeVar("AnyMiddleware", bound=Middleware)
T = TypeVar("T")

_DEFAULT_CONCURRENCY = 16
# When the worker ends, async handlers that were cancelled get this long to clean up.
_CLEANUP_SECONDS = 3


class Worker:
    """Runs handlers for the jobs of some queues.

    Args:
        queues: Their names, or a weight for each name.
        concurrency: The most jobs at once. It is `processes` if that is given, and otherwise 16
            more than the largest batch.
        processes: Runs sync handlers in this many processes, which a timeout can stop, and not
            in threads.
        process_setup: Each of those processes calls it before it imports the handlers.
        strict: Takes a job from a queue only while the queues before it are empty.
        timeout: For jobs whose kind and options give none. The default is 5 minutes.
        grace: How long running jobs get to finish at shutdown. The default is 25 seconds.
        listen: An `IP:PORT` on which to serve `/metrics`, `/healthz` and `/readyz`.
        database_url: The default is `FOREBAY_DATABASE_URL`, and then `DATABASE_URL`.
        redis_url: The default is `FOREBAY_REDIS_URL`, and then `REDIS_URL`.
        schema: The default is `FOREBAY_SCHEMA`, and then `forebay`.
    """

    def __init__(
        self,
        queues: Iterable[str] | Mapping[str, int] = ("default",),
        *,
        concurrency: int | None = None,
        processes: int | None = None,
        process_setup: Callable[[], object] | None = None,
        strict: bool = False,
        timeout: Duration | None = None,
        grace: Duration | None = None,
        listen: str | None = None,
        database_url: str | None = None,
        redis_url: str | None = None,
        schema: str | None = None,
    ):
        if isinstance(queues, str):
            raise TypeError(f"queues must be a list of names, such as [{queues!r}]")
        if isinstance(queues, Mapping):
            queues = [f"{name}={weight}" for name, weight in queues.items()]
        self._flags = [f"--queue={queue}" for queue in queues]
        if not self._flags:
            raise ValueError("a worker needs at least one queue")
        for name, count in (("concurrency", concurrency), ("processes", processes)):
            if count is not None and count < 1:
                raise ValueError(f"{name} must be at least 1")
        for name, duration in (("timeout", timeout), ("grace", grace)):
            if duration is not None:
                self._flags.append(f"--{name}={as_milliseconds(name, duration)}ms")
        self._flags += ["--strict"] * strict + [f"--listen={listen}"] * bool(listen)
        # Other users of the machine can read a process's flags, and a URL may hold a password.
        settings = {"DATABASE_URL": database_url, "REDIS_URL": redis_url, "SCHEMA": schema}
        self._variables = {f"FOREBAY_{name}": value for name, value in settings.items() if value}
        self._concurrency = concurrency or processes
        self._processes = processes
        self._process_setup = process_setup
        # The key None is for the fallback.
        self._handlers: dict[str | None, Route] = {}
        self._kinds: list[Message] = []
        self._middleware: list[Middleware] = []
        self._session: Session | None = None
        self._is_running = False
        self._should_stop = False

    def handle(self, kind: str, **policy: Unpack[Policy]) -> Callable[[Handler], Handler]:
        """Decorates the function, sync or async, that runs each job of this kind.

        Returning completes the job, and the value is its output. Raising fails the attempt.
        `policy` applies to jobs that do not say otherwise, whoever enqueues them.
        """
        return self._decorator(kind, policy)

    def handle_batch(
        self, kind: str, *, size: int, within: Duration = 0.1, **policy: Unpack[Policy]
    ) -> Callable[[BatchHandler], BatchHandler]:
        """Decorates a function that takes up to `size` jobs, or those that came `within` a time.

        It returns None to complete them all, or a list with an output or an exception for each.
        Raising fails them all.
        """
        if size < 1:
            raise ValueError("a batch's size must be at least 1")
        return self._decorator(kind, policy, size, as_timedelta("within", within).total_seconds())

    def fallback(self, handler: Handler) -> Handler:
        """Decorates the function that runs the jobs of every kind without a handler of its own."""
        self._add(None, Route(handler))
        return handler

    def use(self, middleware: AnyMiddleware) -> AnyMiddleware:
        """Runs every handler inside `with middleware(job):`. The first one added is outermost."""
        self._middleware.append(middleware)
        return middleware

    def run(self) -> None:
        """Works until SIGINT, SIGTERM or `stop`. A second signal ends the process at once.

        Raises WorkerError if the worker cannot start, or if its `forebay` process dies.
        """
        with self._stopping_on_signals():
            asyncio.run(self.run_async())

    async def run_async(self) -> None:
        """Works on the running loop, and leaves signals alone. Cancelling it is a `stop`."""
        if self._is_running:
            raise WorkerError("this worker is already running")
        self._is_running = True
        work = asyncio.ensure_future(self._work())
        try:
            await asyncio.shield(work)
        except asyncio.CancelledError:
            self.stop()
            await work
            raise
        finally:
            self._is_running = self._should_stop = False

    def stop(self) -> None:
        """Takes no more jobs, and gives the running ones their grace. Any thread may call it."""
        self._should_stop = True
        if session := self._session:
            session.stop()

    def _decorator(
        self, kind: str, policy: Policy, batch_size: int | None = None, batch_wait: float = 0
    ) -> Callable[[Any], Any]:
        if not isinstance(kind, str):
            raise TypeError('give the kind that the handler is for, as in @worker.handle("kind")')
        declared: Message = {"kind": kind, **check(policy, Policy.__annotations__)}
        for name in ("timeout", "backoff", "max_backoff"):
            if name in declared:
                declared[f"{name}_ms"] = as_milliseconds(name, declared.pop(name))

        def register(handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
            self._add(kind, Route(handler, (), batch_size, batch_wait))
            self._kinds.append(declared)
            return handler

        return register

    def _add(self, kind: str | None, route: Route) -> None:
        if self._is_running:
            raise WorkerError("add handlers before the worker runs")
        if kind in self._handlers:
            raise ValueError(f"there is already a handler for {kind or 'other kinds'}")
        self._handlers[kind] = route

    def _routes(self) -> dict[str | None, Route]:
        middleware = tuple(self._middleware)
        return {kind: replace(r, middleware=middleware) for kind, r in self._handlers.items()}

    def _slots(self) -> int:
        largest_batch = max(route.batch_size or 0 for route in self._handlers.values())
        slots = self._concurrency or _DEFAULT_CONCURRENCY + largest_batch
        if largest_batch > slots:
            raise WorkerError(f"a batch of {largest_batch} needs a concurrency of at least as much")
        return slots

    async def _work(self) -> None:
        if not (routes := self._routes()):
            raise WorkerError("the worker has no handlers")
        flags = [*self._flags, f"--concurrency={self._slots()}"]
        processes = None
        if count := self._processes:
            sync_routes = [route for route in routes.values() if not route.is_async]
            processes = await _in_thread(lambda: Processes(count, self._process_setup, sync_routes))
        try:
            pipe = Pipe(flags, {**os.environ, **self._variables})
        except BaseException:
            if processes:
                processes.close()
            raise
        hello = {"type": "hello", "version": VERSION, "pid": os.getpid()}
        pipe.send({**hello, "kinds": self._kinds, "fallback": None in routes})
        self._session = session = Session(pipe, routes, processes)
        if self._should_stop:
            session.stop()
        ended = _in_thread(session.run)
        try:
            await asyncio.shield(ended)
        except asyncio.CancelledError:
            # `asyncio.run` cancels every task as it ends, and the child must not outlive that.
            session.stop()
            await ended
            raise
        finally:
            self._session = None
            await session.loop.close(_CLEANUP_SECONDS)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        signals = 0

        def on_signal(*_: object) -> None:
            nonlocal signals
            if (signals := signals + 1) == 1:
                self.stop()
                return
            with suppress(Exception):
                sys.stdout.flush()
            # The child sees the pipe close, and hands the running jobs back.
            os._exit(1)

        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)


def _in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Unlike `asyncio.to_thread`, this does not hold one of the few threads that handlers share."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    result.set_running_or_notify_cancel()
    threading.Thread(target=run, name="forebay", daemon=True).start()
    return asyncio.wrap_future(result)
