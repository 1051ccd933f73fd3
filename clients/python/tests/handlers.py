"""Handlers that processes can import. As a program: handlers.py QUEUE WORKER_OPTIONS_JSON."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

import forebay


def noisy(job):
    print('{"type":"done","ref":1}\nnot JSON', flush=True)
    os.system("echo from a shell")
    return job.payload


def hold(job):
    """The first attempt never ends by itself."""
    if job.attempt == 1:
        job.report_progress(os.getpid())
        time.sleep(600)
    return job.attempt


def spin(job):
    """The first attempt starts a program, and then stays in C code that holds the interpreter."""
    if job.attempt == 1:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        job.report_progress([os.getpid(), subprocess.Popen(["sleep", "600"]).pid])
        re.fullmatch("(a+)+", "a" * 60 + "b")
    return job.attempt


def tidy(job):
    try:
        job.report_progress("started")
        time.sleep(600)
    finally:
        Path(job.payload).write_text(job.cancel_reason)


def pid(job):
    return os.getpid()


def crash(job):
    if job.attempt == 1:
        os._exit(3)
    return job.attempt


def finish_when_told(job):
    job.report_progress("started")
    while not os.path.exists(job.payload):
        job.sleep(0.01)


def complete(job):
    with psycopg.connect(os.environ["FOREBAY_DATABASE_URL"]) as connection:
        forebay.complete(connection, job, os.getpid())


def double_each(jobs):
    return [job.payload * 2 if job.payload else forebay.Permanent("zero") for job in jobs]


@contextmanager
def refuse_strangers(job):
    if job.tenant == "stranger":
        raise forebay.Permanent(f"refused in {os.getpid()}")
    yield


def create_worker(queue, **options):
    worker = forebay.Worker([queue], **options)
    for handler in (noisy, hold, spin, tidy, pid, crash, finish_when_told, complete):
        worker.handle(handler.__name__)(handler)
    worker.use(refuse_strangers)
    return worker


if __name__ == "__main__":
    create_worker(sys.argv[1], **json.loads(sys.argv[2])).run()
