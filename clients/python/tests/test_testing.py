"""The helpers for users' unit tests. Nothing here has a server."""

import asyncio
from datetime import timedelta

import handlers
import pytest

import forebay
from forebay import testing


def test_an_assertion_checks_everything_that_it_is_given():
    outbox = testing.Outbox()
    job = forebay.enqueue(outbox, "mail", {"to": (1, 2)}, tenant="acme", delay=60)
    asyncio.run(forebay.aio.publish(outbox, "order.placed", 7, order_key="o"))

    found = outbox.assert_enqueued(
        "mail", {"to": [1, 2]}, queue="default", delay=timedelta(minutes=1)
    )
    assert found.id == job.id
    outbox.assert_published("order.placed", 7, order_key="o")
    for wrong in (
        {"tenant": "x"},
        {"tenant": None},
        {"delay": 61},
        {"priority": 1},
        {"payload": 1},
    ):
        with pytest.raises(AssertionError, match="acme"):
            outbox.assert_enqueued("mail", **wrong)
    with pytest.raises(AssertionError):
        outbox.assert_published("mail")


def test_an_outbox_follows_keys_workflows_and_cancels():
    with testing.capture() as outbox:
        workflow = forebay.create_workflow(None, "import")
        first = forebay.enqueue(None, "k", 1, unique_key="a", workflow=workflow)
        assert forebay.enqueue(None, "k", 2, unique_key="a") == forebay.Enqueued(first.id, True)
        forebay.enqueue(None, "after", workflow=workflow, depends_on=[first])
        forebay.enqueue(None, "index", 1, unique_key="a", debounce=True, timeout=5, tenant="t")
        forebay.enqueue(None, "index", 2, unique_key="a", debounce=True, tenant="other")
        assert [forebay.cancel(None, first) for _ in range(2)] == ["withdrawn", "not_found"]
        with pytest.raises(forebay.Error, match="needs a real database"):
            forebay.get_job(None, first)
    assert ([job.name for job in outbox.jobs], outbox.workflows) == (
        ["after", "index"],
        {1: "import"},
    )
    outbox.assert_enqueued("after", workflow=workflow, depends_on=[first.id])
    outbox.assert_enqueued("index", 2, timeout=5, tenant="t")
    with pytest.raises(TypeError):
        forebay.enqueue(None, "k")


def test_a_handler_runs_on_a_made_up_job():
    outbox = testing.Outbox()

    async def total(job):
        await job.report_progress_async(job.tenant)
        job.raise_if_cancelled()
        if job.attempt == 1:
            raise forebay.Snooze(5)
        await forebay.aio.enqueue(outbox, "receipt", job.payload)
        await forebay.aio.complete(outbox, job, sum(each.output for each in job.dependencies()))

    snoozed = testing.run_handler(total, 7, tenant="acme")
    assert (snoozed.type, snoozed.delay, snoozed.progress) == (
        "snooze",
        timedelta(seconds=5),
        ["acme"],
    )
    stopped = testing.run_handler(total, 7, cancel_reason="timeout")
    assert isinstance(stopped.exception, forebay.Cancelled) and stopped.progress == [None]
    members = [forebay.Member(n, "count", "completed", n) for n in (2, 3)]
    done = asyncio.run(testing.run_handler_async(total, 7, attempt=2, dependencies=members))
    assert (done.type, done.output) == ("committed", 5)
    outbox.assert_enqueued("receipt", 7)


def test_a_workers_handlers_run_inside_its_middleware():
    worker = handlers.create_worker("q")
    worker.handle_batch("double", size=2)(handlers.double_each)
    assert testing.run_handler(worker, 1, kind="crash", tenant="stranger").type == "permanent"
    outcomes = testing.run_batch(worker, [0, 4], kind="double")
    assert [(each.error, each.output) for each in outcomes] == [("zero", None), (None, 8)]
    with pytest.raises(forebay.Error, match="no handler"):
        testing.run_handler(worker, 1, kind="typo")
