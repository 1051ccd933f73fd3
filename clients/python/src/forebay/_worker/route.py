"""A handler with its middleware, and one call of it."""

import inspect
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from forebay import _json
from forebay._job import Job
from forebay.errors import LeaseLost, Permanent, Snooze

Middleware: TypeAlias = Callable[
    [Job[Any]], AbstractContextManager[object] | AbstractAsyncContextManager[object]
]
"""Gives a context manager, inside which the job's handler runs."""

Results: TypeAlias = dict[Job[Any], object]
"""For each job, its output or else the exception that it failed with."""


@dataclass(frozen=True, eq=False)
class Route:
    handler: Callable[[Any], Any]
    middleware: Sequence[Middleware] = ()
    batch_size: int | None = None
    """None if the handler takes one job, and not a list."""
    batch_wait: float = 0

    def __post_init__(self) -> None:
        # Calling one runs none of its code, so its jobs would complete with their work undone.
        if inspect.isgeneratorfunction(self.handler) or inspect.isasyncgenfunction(self.handler):
            raise TypeError("a handler cannot be a generator")

    @cached_property
    def is_async(self) -> bool:
        candidates = (self.handler, type(self.handler).__call__)
        return any(inspect.iscoroutinefunction(each) for each in candidates)

    async def run(self, jobs: Sequence[Job[Any]]) -> Results:
        """Calls the handler once, inside the middleware of each job. It raises nothing."""
        results: Results = {}
        stacks: list[tuple[Job[Any], AsyncExitStack]] = []
        ready = []
        for job in jobs:
            try:
                job.raise_if_cancelled()
                _read_payload(job)
                if self.middleware:
                    stacks.append((job, stack := AsyncExitStack()))
                    await self._enter(job, stack)
                ready.append(job)
            except BaseException as error:
                results[job] = error
        if ready:
            try:
                results.update(zip(ready, await self._call(ready), strict=True))
            except BaseException as error:
                results.update(dict.fromkeys(ready, error))
                results.update(dict.fromkeys(_blameless(ready, error), Snooze(0)))
        for job, stack in reversed(stacks):
            results[job] = await _leave(stack, results[job])
        return results

    def run_blocking(self, jobs: Sequence[Job[Any]]) -> Results:
        """Does what `run` does, for a sync handler. That never waits, and so needs no loop."""
        steps: Coroutine[Any, None, Results] = self.run(jobs)
        try:
            steps.send(None)
        except StopIteration as end:
            results: Results = end.value
            return results
        raise AssertionError("a sync handler has nothing to await")

    async def _enter(self, job: Job[Any], stack: AsyncExitStack) -> None:
        for middleware in self.middleware:
            manager = middleware(job)
            if self.is_async and isinstance(manager, AbstractAsyncContextManager):
                await stack.enter_async_context(manager)
            elif isinstance(manager, AbstractContextManager):
                stack.enter_context(manager)
            else:
                raise TypeError(
                    "middleware must return a context manager, as a function with "
                    "@contextmanager does; an async one can wrap only async handlers"
                )

    async def _call(self, jobs: list[Job[Any]]) -> Sequence[object]:
        answer = self.handler(jobs[0] if self.batch_size is None else list(jobs))
        if self.is_async:
            answer = await answer
        if inspect.iscoroutine(answer):
            answer.close()
            raise TypeError("the handler returned a coroutine; use `async def`, and await it")
        if self.batch_size is None:
            return (answer,)
        if answer is None:
            return [None] * len(jobs)
        if isinstance(answer, list | tuple) and len(answer) == len(jobs):
            return answer
        raise TypeError("a batch handler must return None, or a list with a result for each job")


def _blameless(jobs: list[Job[Any]], error: BaseException) -> list[Job[Any]]:
    """The jobs of a batch that could not complete because one was cancelled or taken back."""
    # A second `complete` may fail because of the first, and would then do so for ever.
    if not isinstance(error, LeaseLost) or len(jobs) == 1 or any(j._completions > 1 for j in jobs):
        return []
    # A job with one attempt may not run twice.
    return [job for job in jobs if job._completions and job.max_attempts > 1]


def _read_payload(job: Job[Any]) -> None:
    try:
        job.payload = _json.loads(job._fields["payload"])
    except (ValueError, RecursionError) as error:
        raise Permanent("Python cannot read the payload") from error


async def _leave(stack: AsyncExitStack, result: object) -> object:
    """Lets middleware see a job's result. It may raise another exception, or suppress this one."""
    try:
        if not isinstance(result, BaseException):
            await stack.aclose()
        elif await stack.__aexit__(type(result), result, result.__traceback__):
            return None
    except BaseException as error:
        return error
    return result
