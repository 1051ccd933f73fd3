"""The project in `shop`, with its own database, schema and management commands."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta

import psycopg
import pytest
from support import PATIENCE, running, until

import forebay

django = pytest.importorskip("django", minversion="6.1")

from django.db import connection, connections, transaction  # noqa: E402
from django.db.migrations.loader import MigrationLoader  # noqa: E402
from django.tasks.exceptions import TaskResultDoesNotExist  # noqa: E402
from django.utils import timezone  # noqa: E402

MANAGE = [sys.executable, "-m", "django"]
PASSWORD = "it's a \\ pass word"


@pytest.fixture(scope="module")
def tasks(servers):
    with psycopg.connect(servers["database_url"], autocommit=True) as admin:
        if admin.info.server_version < 150000:
            pytest.skip("Django 6.1 needs Postgres 15")
        admin.execute(f"CREATE ROLE shop LOGIN PASSWORD {psycopg.sql.quote(PASSWORD)}")
        admin.execute("CREATE DATABASE shop OWNER shop")
        place = {"HOST": admin.info.host, "PORT": admin.info.port}
    options = {"server_side_binding": True, "connect_timeout": 20}
    database = {"NAME": "shop", "USER": "shop", "PASSWORD": PASSWORD, "OPTIONS": options, **place}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHOP_DATABASE", json.dumps(database))
        patch.setenv("DJANGO_SETTINGS_MODULE", "shop.settings")
        patch.setenv("FOREBAY_REDIS_URL", servers["redis_url"])
        # The commands must use Django's database, and not this one.
        patch.setenv("FOREBAY_DATABASE_URL", servers["database_url"])
        # This puts the default back for the other tests, once Django has changed it.
        patch.setattr("forebay._statement.project_schema", None)
        django.setup()
        from django.core.management import call_command
        from shop import tasks

        call_command("migrate")
        with running([*MANAGE, "forebay", "enqueuer", "--listen", "127.0.0.1:0"]):
            yield tasks
        connections.close_all()


def finished(result):
    until(lambda: result.refresh() or result.is_finished)
    return result


def test_the_migration_is_of_the_binarys_version_and_can_be_repeated(tasks):
    from django.core.management import call_command

    [(_, last)] = MigrationLoader(connection).graph.leaf_nodes("forebay")
    assert last.endswith(f"_schema_{tasks.query('SELECT shop_jobs.schema_version()')}")
    result = tasks.add.using(run_after=timezone.now() + timedelta(days=1)).enqueue(1, 2)
    call_command("migrate", "forebay", "zero")
    call_command("migrate")
    assert tasks.add.get_result(result.id).args == [1, 2]
    job = json.loads(subprocess.check_output([*MANAGE, "forebay", "job", result.id, "--json"]))
    assert (job["state"], job["queue"], job["priority"]) == ("scheduled", "mail", 5)


def test_a_task_or_a_job_commits_only_with_its_transaction(tasks):
    with suppress(ZeroDivisionError), transaction.atomic():
        lost = tasks.add.enqueue(1, 2)
        job = forebay.enqueue(connection, "k")
        assert tasks.add.get_result(lost.id).status == "READY"
        raise ZeroDivisionError
    for result_id in (lost.id, str(job.id), "nonsense", "9" * 19):
        with pytest.raises(TaskResultDoesNotExist):
            tasks.add.get_result(result_id)
    with pytest.raises(forebay.NoTransaction, match="atomic"):
        forebay.enqueue(connection, "k")
    with pytest.raises(TypeError, match="hands out connections"):
        forebay.enqueue(connections, "k")
    with pytest.raises(NotImplementedError):
        tasks.shout.using(backend="forgetful").get_result("1")


@pytest.mark.parametrize("pool", [["--concurrency=1"], ["--processes=1"]])
def test_the_worker_runs_tasks_and_keeps_their_results(tasks, pool, tmp_path):
    added, failed = tasks.add.enqueue(2**70, second=1), tasks.fail.enqueue("hunter" + "2")
    shouted, reconnected = asyncio.run(tasks.shout.aenqueue("hi")), tasks.lose_connection.enqueue()
    with transaction.atomic():
        credit = forebay.enqueue(connection, "credit", track_for=60)
        on_loop = forebay.enqueue(connection, "lose_connection", track_for=60)
        stray = forebay.enqueue(connection, "os.abort", max_attempts=1)

    with (
        open(tmp_path / "log", "w") as log,
        running([*MANAGE, "forebay_worker", *pool], stderr=log) as worker,
    ):
        assert finished(added).return_value == 2**70 + 1
        again = tasks.add.get_result(added.id)
        assert (again.args, again.kwargs, again.attempts) == ([2**70], {"second": 1}, 1)
        assert again.enqueued_at <= again.started_at <= again.finished_at
        assert finished(shouted).return_value == "HI"
        assert finished(tasks.refund.enqueue(5)).return_value == {"cents": 5}
        assert (finished(failed).status, failed.attempts) == ("FAILED", 2)
        assert [error.exception_class for error in failed.errors] == [KeyError] * 2
        assert "hunter2 2" in failed.errors[1].traceback

        # Each broken connection was replaced, and the new one is closed when its job ends.
        first = finished(reconnected).return_value
        second = forebay.wait_for(connection, on_loop, timeout=PATIENCE).result()
        until(
            lambda: (
                not tasks.query(
                    f"SELECT count(*) FROM pg_stat_activity WHERE pid IN ({first}, {second})"
                )
            )
        )

        assert forebay.wait_for(connection, credit, timeout=PATIENCE).result() == "once"
        refused = forebay.wait_for(connection, stray, timeout=PATIENCE)
        assert "is not a task" in refused.errors[0].message

        held = tasks.hold.enqueue(str(tmp_path / "go"))
        until(lambda: held.refresh() or held.status == "RUNNING")
        (tmp_path / "go").touch()
        assert (finished(held).status, held.return_value) == ("SUCCESSFUL", None)

        if "--processes=1" in pool:
            hung = finished(tasks.hang_in_a_transaction.enqueue())
            assert hung.return_value > 1 and hung.errors[0].exception_class is forebay.Error
    assert worker.returncode == 0
    logged = (tmp_path / "log").read_text()
    assert "raised KeyError" in logged and "hunter2" not in logged


def test_signals_are_sent_around_a_task(tasks):
    from django.tasks import signals

    from forebay.django.tasks import run_task
    from forebay.testing import run_handler

    seen = []

    def record(task_result, **_):
        seen.append(task_result.status)

    for each in (signals.task_enqueued, signals.task_started, signals.task_finished):
        each.connect(record)
    with transaction.atomic():
        tasks.add.enqueue(1, 2)
        transaction.set_rollback(True)
    run_handler(run_task, {"args": [1, 2]}, kind="shop.tasks.add")
    for attempt in (1, 2):
        run_handler(
            run_task, {"args": [1]}, kind="shop.tasks.fail", attempt=attempt, max_attempts=2
        )
    assert seen == ["READY", "RUNNING", "SUCCESSFUL", "RUNNING", "RUNNING", "FAILED"]
