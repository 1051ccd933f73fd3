"""Options, bulk, topics, schedules, workflows and waiting."""

import asyncio
import math
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from support import PATIENCE, both_deliveries

import forebay
from forebay import NewJob

LATER = datetime(2999, 1, 2, 3, 4, 5, tzinfo=timezone(timedelta(hours=2)))


def test_options_reach_the_row(site):
    options = {
        "max_attempts": 3,
        "priority": -5,
        "tenant": "a'b",
        "order_key": "o",
        "unique_key": "u",
    }
    times = {"run_at": LATER, "expires_at": LATER + timedelta(days=1), "headers": {"h": "v"}}
    policy = {
        "timeout": 1.5,
        "backoff": timedelta(minutes=1),
        "backoff_factor": 2,
        "max_backoff": 90,
    }
    job = site.enqueue("options", **options, **times, **policy, private=True, unique_for=60)

    assert site.stored(", ".join(options | times)) == [tuple((options | times).values())]
    [(stored,)] = site.sql("SELECT options FROM forebay.job_rows WHERE id = %s", job.id)
    assert (stored["timeout"], stored["unique_for"], stored["private"]) == (1.5, 60, True)
    assert site.enqueue("options", unique_key="u") == forebay.Enqueued(job.id, duplicate=True)
    assert [site.cancel(job), site.cancel(job)] == ["withdrawn", "not_found"]
    with pytest.raises(forebay.JobFailed, match="cancelled"):
        site.wait(job).result()


def test_payloads_of_every_json_type_are_stored_as_given(site):
    with site.db.transaction():
        forebay.enqueue(site.db, "k", queue=site.queue)
        for payload in (None, "null", '"', 0, [], (UUID(int=1), LATER.date(), Decimal("1.10"))):
            forebay.enqueue(site.db, "k", payload, queue=site.queue)
    last = f'["{UUID(int=1)}", "2999-01-02", 1.10]'
    assert [text for (text,) in site.stored("payload::text")] == [
        "{}", "null", '"null"', '"\\""', "0", "[]", last
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("payload", "options", "message"),
    [
        (math.nan, {}, "not JSON compliant"),
        (Decimal("Infinity"), {}, "no infinity"),
        ("\\\0", {}, "NUL"),
        ("\ud800", {}, "lone surrogate"),
        ({1, 2}, {}, "a set cannot be written"),
        pytest.param("é" * (1 << 19), {}, "at most 1048576 bytes", id="too large"),
        (1, {"tenant": "\0"}, "NUL"),
        (1, {"countdown": 5}, "unknown option 'countdown'; there are .*delay"),
        (1, {"run_at": datetime(2030, 1, 1)}, "with a time zone"),
        (1, {"delay": "5 minutes"}, "timedelta or a number"),
        (1, {"delay": math.inf}, "at most 365 days"),
        (1, {"priority": "high"}, "priority cannot be a str"),
        (1, {"workflow": 1.0}, "an id must be an int"),
    ],
)
def test_bad_input_is_named_and_leaves_the_transaction_usable(site, payload, options, message):
    with site.db.transaction():
        forebay.enqueue(site.db, "k", "kept", queue=site.queue)
        with pytest.raises((TypeError, ValueError), match=message):
            forebay.enqueue(site.db, "k", payload, **options)
    assert site.stored() == [("kept",)]


def test_postgres_names_a_broken_limit_and_a_schema_cannot_change_the_sql(site):
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="priority must be from"):
        site.enqueue("k", priority=101)
    with pytest.raises(ValueError, match="schema must be"):
        site.enqueue("k", schema='a"; --')


def test_bulk_answers_in_order_over_several_statements_or_sends_nothing(site):
    jobs = [NewJob("bulk", n) for n in range(5001)]
    twins = [NewJob("bulk", n, unique_key="twin", priority=7) for n in (5001, 5002)]
    with site.db.transaction(force_rollback=True):
        with pytest.raises(ValueError, match="NUL"):
            forebay.enqueue_many(site.db, [*jobs, NewJob("bulk", "\0")], queue=site.queue)
        assert forebay.enqueue_many(site.db, []) == []
        *added, twin = forebay.enqueue_many(
            site.db, iter(jobs + twins), queue=site.queue, priority=1
        )
        expected = [(job.id, n, 7 if n == 5001 else 1) for n, job in enumerate(added)]
        assert site.stored("id, payload, priority") == expected
    assert twin == forebay.Enqueued(added[-1].id, duplicate=True)


@both_deliveries
def test_an_event_makes_a_job_for_each_matching_subscription(site):
    with site.db.transaction(force_rollback=True):
        forebay.subscribe(site.db, "all", "order.*", queue=site.queue, kind="index", expires_in=60)
        forebay.subscribe(
            site.db, "some", "order.placed", queue=site.queue, filter={"public": True}
        )
        assert forebay.publish(site.db, "order.placed", {"public": True}, tenant="acme") == 2
        assert [forebay.unsubscribe(site.db, "all") for _ in range(2)] == [True, False]
        assert forebay.publish(site.db, "order.placed", {"public": False}) == 0
        assert sorted(site.stored("kind, tenant")) == [("index", "acme"), ("order.placed", "acme")]


def test_a_schedule_is_set_and_removed(site):
    with site.db.transaction(force_rollback=True):
        forebay.set_schedule(site.db, "d", "0 9 * * *", "digest", time_zone="Europe/Oslo")
        assert site.sql("SELECT name, time_zone FROM forebay.schedules") == [("d", "Europe/Oslo")]
        assert [forebay.remove_schedule(site.db, "d") for _ in range(2)] == [True, False]


@both_deliveries
def test_a_workflow_passes_outputs_on_and_calls_back(site):
    worker = site.worker()
    worker.handle("number")(lambda job: job.payload)
    worker.handle("report")(lambda job: [job.workflow().state, len(job.dependencies())])

    @worker.handle("add")
    async def add(job):
        assert (await job.workflow_async()).id == job.workflow_id
        return sum(member.output for member in await job.dependencies_async())

    with site.db.transaction():
        workflow = forebay.create_workflow(site.db, "sum", keep_for=600)
        numbers = site.enqueue_many("number", [2**70, 1], workflow=workflow)
        forebay.enqueue(site.db, "add", queue=site.queue, workflow=workflow, depends_on=numbers)
        report = site.enqueue("report", workflow=workflow, callback="ended")
    site.start(worker)

    ended = forebay.wait_for_workflow(site.db, workflow, timeout=PATIENCE)
    assert ended == forebay.WorkflowInfo(workflow, "sum", "completed", 3, 3, 0, 0)
    assert [m.output for m in forebay.workflow_jobs(site.db, workflow)] == [2**70, 1, 2**70 + 1]
    assert site.wait(report).result() == ["completed", 3]


def test_a_workflow_is_closed_retried_and_cancelled(site):
    with site.db.transaction():
        workflow = forebay.create_workflow(site.db, "open", open=True)
    site.enqueue("k", workflow=workflow, delay=600)
    with site.db.transaction():
        assert forebay.close_workflow(site.db, workflow) is True
        assert forebay.retry_workflow(site.db, workflow) == 0
        assert forebay.cancel_workflow(site.db, workflow) is True
    assert forebay.wait_for_workflow(site.db, workflow, timeout=PATIENCE).state == "cancelled"
    with pytest.raises(forebay.NotFound):
        forebay.wait_for_workflow(site.db, -1)


def test_a_wait_that_could_never_end_says_why(site):
    job = site.enqueue("k", delay=600)
    with pytest.raises(TimeoutError, match="still scheduled"):
        forebay.wait_for(site.db, job, timeout=0.02)
    with pytest.raises(forebay.NotFound, match="track_for"):
        forebay.wait_for(site.db, -1)
    with site.db.transaction(), pytest.raises(forebay.Error, match="commit before"):
        site.wait(site.enqueue("k"))

    frozen = site.connect()
    frozen.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    with pytest.raises(TimeoutError):
        forebay.wait_for(frozen, job, timeout=0.05)
    with frozen.transaction(), pytest.raises(forebay.Error, match="commit before"):
        forebay.wait_for(frozen, job, timeout=PATIENCE)


def test_an_async_wait_lets_the_loop_run(site):
    job = site.enqueue("k", delay=600)

    async def wait():
        async with await psycopg.AsyncConnection.connect(site.url) as connection:
            asyncio.get_running_loop().call_later(0.05, site.cancel, job)
            return await forebay.aio.wait_for(connection, job, timeout=PATIENCE)

    assert asyncio.run(wait()).state == "cancelled"


def test_the_package_imports_nothing_but_the_standard_library():
    subprocess.run([sys.executable, "-S", "-c", "import forebay, forebay.testing"], check=True)
