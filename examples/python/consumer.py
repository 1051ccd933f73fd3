"""The worker's side of docs/protocol.md, one job at a time. For more, start more processes."""

import asyncio
import json
import logging
import os
import signal
import socket
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from psycopg import AsyncConnection
from redis.asyncio import Redis
from redis.exceptions import RedisError

DATABASE_URL = os.environ["DATABASE_URL"]
REDIS_URL = os.environ["REDIS_URL"]
DEFAULT_TIMEOUT_MS = 300_000
RENEW_SECONDS = 0.3  # Three times in the shortest lease.
RENEW = """
local stream, mark, consumer, entry = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local held = redis.call('XPENDING', stream, 'workers', entry, entry, 1, consumer)[1]
  and redis.call('XCLAIM', stream, 'workers', consumer, 0, entry, 'JUSTID')[1]
if not held then return 'lease lost' end
local cancelled = ' ' .. (redis.call('HGET', mark, 'cancelled') or '') .. ' '
return cancelled:find(' ' .. entry:match('%d+$') .. ' ', 1, true) and 'cancelled' or 'held'
"""

log = logging.getLogger("forebay")


class Permanent(Exception):
    """A failure that no retry can mend."""


class Job:
    """One attempt at a job."""

    def __init__(self, entry: str, fields: Mapping[str, str]) -> None:
        self.entry = entry
        self.fields = fields
        self.id = int(fields["id"])
        self.kind = fields["kind"]
        self.attempt = int(fields["attempt"])
        self.payload: Any = None

    @asynccontextmanager
    async def completing(self) -> AsyncIterator[AsyncConnection]:
        """A transaction that commits only if it also completes the job."""
        async with await AsyncConnection.connect(DATABASE_URL, connect_timeout=10) as db:
            yield db
            await db.execute("SELECT forebay.complete(%s, %s)", [self.id, self.entry])

    async def call(self, query: str, *more: object) -> Any:
        """Commits a query whose first parameters name this attempt, and returns its one value."""
        async with await AsyncConnection.connect(DATABASE_URL, connect_timeout=10) as db:
            rows = await db.execute(query, [self.id, self.entry, *more])
            return (await rows.fetchall())[0][0]


class Consumer:
    """Runs one queue's jobs, each by the handler for its kind."""

    def __init__(self, queue: str, handlers: Mapping[str, Callable[[Job], Awaitable[object]]]):
        self.handlers = handlers
        self.stream, self.mark = f"forebay:{{{queue}}}:jobs", f"forebay:{{{queue}}}:mark"
        self.name = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        self.redis = Redis.from_url(REDIS_URL, decode_responses=True, socket_timeout=10)

    async def run(self) -> None:
        """Returns after SIGINT or SIGTERM, once the job in hand has ended."""
        stopping = asyncio.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        while not stopping.is_set():
            try:
                if job := await self.read():
                    await self.attempt(job)
            except Exception as error:
                # NOGROUP, or a lost link. An entry left unacknowledged comes back as a retry.
                log.warning("trying again: %s", error)
                await asyncio.sleep(1)
        await self.redis.aclose()

    async def read(self) -> Job | None:
        found: Any = await self.redis.xreadgroup(
            "workers", self.name, {self.stream: ">"}, count=1, block=1000
        )
        return Job(*found[0][1][0]) if found else None

    async def attempt(self, job: Job) -> None:
        log.info("job %d, attempt %d: started", job.id, job.attempt)
        try:
            await self.supervise(job)
            outcome = "completed"
        except Exception as error:
            # If this raises there is no XACK, which would count as success.
            fail = "SELECT forebay.fail(%s, %s, %s, permanent => %s)"
            outcome = await job.call(fail, repr(error), isinstance(error, Permanent))
        await self.redis.xack(self.stream, "workers", job.entry)
        log.info("job %d, attempt %d: %s", job.id, job.attempt, outcome)

    async def supervise(self, job: Job) -> None:
        """Stops the handler at its timeout, at a cancel, and when the lease is lost."""
        timeout = int(job.fields.get("timeout_ms", DEFAULT_TIMEOUT_MS)) / 1000
        work, lease = asyncio.create_task(self.handle(job)), asyncio.create_task(self.renew(job))
        done, _ = await asyncio.wait([work, lease], timeout=timeout, return_when="FIRST_COMPLETED")
        work.cancel()
        lease.cancel()
        if work not in done:
            raise RuntimeError(lease.result() if done else "timed out")
        work.result()

    async def handle(self, job: Job) -> None:
        payload = job.fields["payload"]
        if job.fields.keys() & {"private", "tracked", "expires_at_ms"}:
            payload = await job.call("SELECT forebay.start(%s, %s)::text")
            if payload is None:
                raise RuntimeError("expired")
        if job.kind not in self.handlers:
            raise LookupError(f"no handler for {job.kind}")
        job.payload = json.loads(payload)
        output = await self.handlers[job.kind](job)
        if output is not None and "tracked" in job.fields:
            await job.call("SELECT forebay.report(%s, %s, output => %s)", json.dumps(output))

    async def renew(self, job: Job) -> str:
        """Keeps the lease until there is a reason to stop, and returns that."""
        answer = "held"
        while answer == "held":
            await asyncio.sleep(RENEW_SECONDS)
            try:
                answer = await self.redis.eval(
                    RENEW, 2, self.stream, self.mark, self.name, job.entry
                )
            except RedisError as error:
                log.warning("cannot renew job %d: %s", job.id, error)
        return answer
