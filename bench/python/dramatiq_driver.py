"""Dramatiq on Redis, with none of its middleware. Keys: concurrency, prefetch.

Its jobs are in the hash `dramatiq:bench.msgs` until they are acknowledged.
"""

import threading

import dramatiq
import roles
from dramatiq.brokers.redis import RedisBroker

broker = RedisBroker(url=roles.URL, middleware=[])


@dramatiq.actor(broker=broker, queue_name="bench")
def noop(payload: roles.Payload) -> None:
    roles.count()


def add_many(payloads: list[roles.Payload]) -> None:
    for payload in payloads:
        noop.send(payload)


def work() -> None:
    worker = dramatiq.Worker(broker, worker_threads=roles.OPTIONS.get("concurrency", 8))
    worker.queue_prefetch = roles.OPTIONS.get("prefetch", worker.queue_prefetch)
    worker.start()
    threading.Event().wait()


roles.main(work, add_many)
