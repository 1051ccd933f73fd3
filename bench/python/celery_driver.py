"""Celery on Redis, with no results, events or gossip. Keys: pool, concurrency, prefetch.

Its jobs are in the list `bench`, and then in the hash `unacked`.
"""

import roles
from celery import Celery

app = Celery("bench", broker=roles.URL)
app.conf.update(
    task_default_queue="bench",
    task_ignore_result=True,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=roles.OPTIONS.get("prefetch", 4),
)


@app.task(name="noop")
def noop(payload: roles.Payload) -> None:
    roles.count()


def add_many(payloads: list[roles.Payload]) -> None:
    with app.producer_or_acquire() as producer:
        for payload in payloads:
            noop.apply_async([payload], producer=producer)


def work() -> None:
    # Only pools that run handlers in this process are counted.
    pool, concurrency = roles.OPTIONS.get("pool", "solo"), roles.OPTIONS.get("concurrency", 1)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=ERROR"]
    app.worker_main(["--quiet", "worker", f"--pool={pool}", f"--concurrency={concurrency}", *quiet])


roles.main(work, add_many)
