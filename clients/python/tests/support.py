"""What the tests share."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

import forebay

PATIENCE = 60

both_deliveries = pytest.mark.parametrize("site", ["stream", "postgres"], indirect=True)


def until(check):
    """Returns the first true answer."""
    deadline = time.monotonic() + PATIENCE
    while not (answer := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return answer


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()


def _process_column(pid, column):
    shown = subprocess.run(
        ["ps", "-o", f"{column}=", "-p", str(pid)], capture_output=True, text=True
    )
    return shown.stdout.strip()


def is_gone(pid):
    """An orphan stays a zombie where no init reaps it."""
    return _process_column(pid, "stat")[:1] in ("", "Z")


def descendants(pid):
    """The command line of every process below this one, by its id."""
    lines = subprocess.check_output(
        ["ps", "-Aww", "-o", "pid=,ppid=,args="], text=True
    ).splitlines()
    rows = [line.split(maxsplit=2) for line in lines]
    found, parents = {}, {pid}
    while children := {int(row[0]): row[2] for row in rows if int(row[1]) in parents}:
        found |= children
        parents = set(children)
    return found


class Site:
    def __init__(self, url, schema, queue, cleanup):
        self.url, self.schema, self.queue, self.cleanup = url, schema, queue, cleanup
        self.db = self.connect(autocommit=True)

    def connect(self, **options):
        connection = psycopg.connect(self.url, **options)
        self.cleanup.callback(connection.close)
        return connection

    def sql(self, text, *parameters):
        cursor = self.db.execute(text.replace("forebay.", f'"{self.schema}".'), parameters or None)
        return cursor.fetchall() if cursor.description else None

    def stored(self, columns="payload"):
        return self.sql(
            f"SELECT {columns} FROM forebay.jobs WHERE queue = %s ORDER BY id", self.queue
        )

    def enqueue(self, kind, payload=None, **options):
        """The job is tracked, and is retried at once."""
        options = {"queue": self.queue, "track_for": 600, "backoff": 0.001} | options
        with self.db.transaction():
            return forebay.enqueue(self.db, kind, payload, **options)

    def enqueue_many(self, kind, payloads, **options):
        jobs = [forebay.NewJob(kind, payload) for payload in payloads]
        with self.db.transaction():
            return forebay.enqueue_many(self.db, jobs, queue=self.queue, track_for=600, **options)

    def cancel(self, job):
        with self.db.transaction():
            return forebay.cancel(self.db, job)

    def get(self, job):
        return forebay.get_job(self.db, job)

    def wait(self, job):
        return forebay.wait_for(self.db, job, timeout=PATIENCE)

    def worker(self, **options):
        return forebay.Worker([self.queue], **options)

    def start(self, worker):
        """Runs a worker in a thread until the test ends, and returns the future of its `run`."""
        run = self.cleanup.enter_context(ThreadPoolExecutor(1)).submit(worker.run)
        self.cleanup.callback(run.result, PATIENCE)
        self.cleanup.callback(worker.stop)
        return run

    def spawn(self, command, **options):
        return self.cleanup.enter_context(running(command, **options))
