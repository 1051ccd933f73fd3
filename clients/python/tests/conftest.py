"""Private servers for the whole run, and a queue of its own for each test."""

import itertools
import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import Site, running

ROOT = Path(__file__).parents[3]
queue_numbers = itertools.count()


def pytest_configure():
    target = Path(ROOT, os.environ.get("CARGO_TARGET_DIR", "target"))
    os.environ.setdefault("FOREBAY_BIN", str(target / "debug/forebay"))
    # No setting of the caller's may lead a test to some other server.
    for name in list(os.environ):
        is_setting = name.startswith(("FOREBAY_", "PG")) and not name.endswith("_BIN")
        if is_setting or name in ("DATABASE_URL", "REDIS_URL"):
            del os.environ[name]
    folders = [Path(__file__).parents[1] / "src", Path(__file__).parent]
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, folders))


@pytest.fixture(scope="session")
def servers():
    with tempfile.TemporaryDirectory(prefix="forebay-python-") as folder:
        command = [os.environ["FOREBAY_BIN"], "dev", "--json", "--log-level=warn", "--dir", folder]
        with running(command, stdout=subprocess.PIPE) as dev:
            yield json.loads(dev.stdout.readline())


@pytest.fixture(scope="session")
def schema_without_redis(servers):
    """A second installation. Its schema's name is a reserved word, and it delivers from Postgres."""
    settings = {"FOREBAY_DATABASE_URL": servers["database_url"], "FOREBAY_SCHEMA": "order"}
    env = os.environ | settings | {"FOREBAY_DELIVERY": "postgres", "FOREBAY_LOG_LEVEL": "warn"}
    subprocess.run([env["FOREBAY_BIN"], "migrate"], env=env, check=True)
    with running([env["FOREBAY_BIN"], "enqueuer", "--listen=127.0.0.1:0"], env=env):
        yield "order"


@pytest.fixture
def site(request, servers, monkeypatch):
    """An installation, named by the usual variables. See `both_deliveries` for the other one."""
    monkeypatch.setenv("FOREBAY_DATABASE_URL", servers["database_url"])
    if getattr(request, "param", "stream") == "stream":
        schema = "forebay"
        monkeypatch.setenv("FOREBAY_REDIS_URL", servers["redis_url"])
    else:
        schema = request.getfixturevalue("schema_without_redis")
        monkeypatch.setenv("FOREBAY_SCHEMA", schema)
    with ExitStack() as cleanup:
        yield Site(servers["database_url"], schema, f"q{next(queue_numbers)}", cleanup)
