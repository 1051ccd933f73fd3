"""The bare Redis protocol of docs/protocol.md: read an entry, run it, and acknowledge it.

It runs one job at a time and renews no lease, so a job must end within the queue's lease. For a
real application use the package in clients/python, which does all the rest.
"""

import json
import logging
import os
import time
import uuid
from collections.abc import Callable
from typing import Any

import psycopg
from redis import Redis, RedisError

STREAM = "forebay:{default}:jobs"
CONSUMER = f"python-{uuid.uuid4()}"
# An entry with one of these fields needs more than this worker does.
UNSUPPORTED = {"requires", "timeout_ms", "expires_at_ms", "private", "tracked"}

DATABASE_URL = os.environ["DATABASE_URL"]
redis = Redis.from_url(os.environ["REDIS_URL"], decode_responses=True, socket_timeout=10)


def greet(payload: Any) -> None:
    print(f"hello, {payload['name']}", flush=True)


HANDLERS: dict[str, Callable[[Any], None]] = {"greet": greet}


def commit(query: str, *values: object) -> None:
    with psycopg.connect(DATABASE_URL, connect_timeout=10) as db:
        db.execute(query, values)


def attempt(entry: str, job: dict[str, str]) -> None:
    """Returns once the job has succeeded, or Postgres knows that it has not."""
    handler = HANDLERS.get(job["kind"])
    if handler is None or UNSUPPORTED & job.keys():
        logging.warning("job %s is left for another worker", job["id"])
        commit("SELECT forebay.snooze(%s, %s, delay => '1 minute')", job["id"], entry)
        return
    try:
        handler(json.loads(job["payload"]))
    except Exception as error:
        commit("SELECT forebay.fail(%s, %s, %s)", job["id"], entry, repr(error))


while True:
    try:
        found: Any = redis.xreadgroup("workers", CONSUMER, {STREAM: ">"}, count=1, block=5000)
        for entry, job in found[0][1] if found else []:
            # XACK counts as success, so it must be skipped if Postgres was not told of a failure.
            attempt(entry, job)
            redis.xack(STREAM, "workers", entry)
    except (RedisError, psycopg.Error) as error:
        # The stream is not there yet, or a server is down. An entry that gets no XACK is retried.
        logging.warning("trying again: %s", error)
        time.sleep(1)
