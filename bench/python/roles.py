"""The roles that bench/peers/harness.mjs starts and times, for drivers in Python.

PEER_URL=URL python DRIVER.py insert|worker OPTIONS_JSON
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

URL = os.environ.get("PEER_URL", "")
OPTIONS: dict[str, Any] = json.loads(sys.argv[2])

Payload = dict[str, Any]

_handled = 0


def count() -> None:
    """All that a handler does. CPython does not switch threads within this statement."""
    global _handled
    _handled += 1


def _say(**fields: float) -> None:
    # Celery replaces sys.stdout.
    os.write(1, f"{json.dumps(fields)}\n".encode())


def _report() -> None:
    while True:
        time.sleep(0.02)
        _say(handled=_handled)


def main(
    work: Callable[[], object], add_many: Callable[[list[Payload]], object] | None = None
) -> None:
    if sys.argv[1] == "worker":
        # Imports are not timed, and connecting is.
        _say(start=time.monotonic_ns() // 1000)
        threading.Thread(target=_report, daemon=True).start()
        work()
    elif sys.argv[1] == "insert" and add_many:
        jobs, chunk = OPTIONS["jobs"], OPTIONS["chunk"]
        start = time.monotonic()
        for first in range(0, jobs, chunk):
            add_many(
                [{"i": i, "t": 0, "pad": "x" * 73} for i in range(first, min(first + chunk, jobs))]
            )
        _say(seconds=time.monotonic() - start)
    else:
        sys.exit(f"this driver has no role {sys.argv[1]!r}")
