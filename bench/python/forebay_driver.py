"""Forebay's Python worker, on the servers of the FOREBAY_ variables. Keys: concurrency, handler."""

import sys
from pathlib import Path

import roles

sys.path.insert(0, str(Path(__file__).parents[2] / "clients/python/src"))
import forebay


def noop(job: forebay.Job) -> None:
    roles.count()


async def noop_async(job: forebay.Job) -> None:
    roles.count()


worker = forebay.Worker(["bench"], concurrency=roles.OPTIONS.get("concurrency"))
worker.handle("noop")(noop_async if roles.OPTIONS.get("handler") == "async" else noop)
roles.main(worker.run)
