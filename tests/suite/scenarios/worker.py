"""The Python worker of the shared scenarios. `../scenarios.rs` says what each kind must do."""

import asyncio
import os
import sys
import time
from contextlib import contextmanager

import forebay
import psycopg

HOUR = 3600
POLL = 0.01

worker = forebay.Worker(concurrency=3, grace=2)


def say(line):
    # `print` writes the newline apart, so two threads could share a line.
    sys.stdout.write(f"{line}\n")


@worker.use
@contextmanager
def announce(job):
    trace = job.headers.get("traceparent", "none")
    say(f"job {job.id} attempt {job.attempt} started, trace {trace}")
    try:
        yield
    finally:
        if job.cancel_reason:
            say(f"job {job.id} stopped: {job.cancel_reason}")


@worker.handle("echo")
def echo(job):
    return job.payload


@worker.handle("describe")
async def describe(job):
    names = "kind queue attempt max_attempts tenant order_key priority headers"
    fields = {name: getattr(job, name) for name in names.split()}
    return {**fields, "id": str(job.id), "enqueued_at": int(job.enqueued_at.timestamp())}


@worker.handle("end")
def end(job):
    if job.payload["how"] == "flaky" and job.attempt > 1:
        return
    raise {
        "later": forebay.Retry("busy", delay=HOUR),
        "permanent": forebay.Permanent("hopeless"),
        "snooze": forebay.Snooze(HOUR),
        "pause_tenant": forebay.PauseTenant(HOUR),
        "pause_queue": forebay.PauseQueue(HOUR),
    }.get(job.payload["how"], ConnectionError("busy"))


def is_open(job):
    return os.path.exists(job.payload["path"])


@worker.handle("wait")
def wait(job):
    job.report_progress({"percent": 50})
    while not is_open(job):
        job.sleep(POLL)


@worker.handle("strict", max_attempts=2, timeout=1, backoff=HOUR)
async def strict(job):
    await job.report_progress_async({"percent": 50})
    while not is_open(job):  # noqa: ASYNC110
        await asyncio.sleep(POLL)


@worker.handle("block")
async def block(job):
    while not is_open(job):
        time.sleep(POLL)  # noqa: ASYNC251


@worker.handle("print")
def print_payload(job):
    print(job.payload)
    raise forebay.Permanent("printed")


@worker.handle("charge")
def charge(job):
    with psycopg.connect(os.environ["FOREBAY_DATABASE_URL"]) as db:
        db.execute(f"INSERT INTO {os.environ['FOREBAY_SCHEMA']}.charges VALUES (%s)", [job.id])
        forebay.complete(db, job, "charged")
        if job.payload["how"] != "commit":
            db.rollback()


@worker.handle("gather")
def gather(job):
    return {"name": job.workflow().name, "outputs": [each.output for each in job.dependencies()]}


@worker.handle_batch("batch", size=3, within=30)
def batch(jobs):
    hopeless = forebay.Permanent("hopeless")
    return [hopeless if job.payload["how"] == "permanent" else len(jobs) for job in jobs]


worker.run()
