"""Handlers in threads and on the loop."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import handlers
import psycopg
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import PATIENCE, both_deliveries, until

import forebay


def errors(job):
    return [error.message for error in job.errors]


@both_deliveries
def test_a_handler_knows_its_job_and_its_output_is_exact(site):
    worker, seen = site.worker(timeout=77), []
    payload = {"n": 2**100, "d": Decimal("0.1234567890123456789012"), "s": "😀\n\u2028" * 50_000}

    @worker.handle("echo")
    def echo(job):
        seen.append(job)
        return job.payload

    options = {
        "tenant": "t",
        "order_key": "o",
        "priority": 3,
        "max_attempts": 4,
        "headers": {"a": "b"},
    }
    job = site.enqueue("echo", payload, private=True, **options)
    site.start(worker)

    assert site.wait(job).result() == payload
    expected = options | {"id": job.id, "kind": "echo", "queue": site.queue, "attempt": 1}
    assert {name: getattr(seen[0], name) for name in expected} == expected
    assert (seen[0].timeout, seen[0].workflow_id) == (timedelta(seconds=77), None)
    assert abs(seen[0].enqueued_at - site.get(job).enqueued_at) < timedelta(milliseconds=2)


@both_deliveries
def test_what_a_handler_raises_decides_the_outcome(site, caplog):
    worker, snoozed = site.worker(), []

    @worker.handle("raises")
    def raises(job):
        match job.payload, job.attempt:
            case "secret", 1:
                raise KeyError(job.payload + "\0\ud800" + "x" * 10_000_000)
            case "exit", 1:
                raise SystemExit(1)
            case "permanent", _:
                raise forebay.Permanent("no such user")
            case "later", _:
                raise forebay.Retry("busy", delay=timedelta(days=2))
            case "snooze", _ if not snoozed:
                snoozed.append(job)
                raise forebay.Snooze(0)
        return job.attempt

    jobs = {name: site.enqueue("raises", name) for name in ("secret", "exit", "permanent", "later")}
    snooze = site.enqueue("raises", "snooze", max_attempts=1)
    site.start(worker)

    retried = site.wait(jobs["secret"])
    assert retried.result() == 2
    assert errors(retried)[0].startswith("KeyError: 'secret") and "in raises" in errors(retried)[0]
    assert "raised KeyError" in caplog.text and "secret" not in caplog.text
    assert site.wait(jobs["exit"]).result() == 2
    with pytest.raises(forebay.JobFailed, match=r"is dead: no such user$"):
        site.wait(jobs["permanent"]).result()
    assert site.wait(snooze).result() == 1 and snoozed
    until(lambda: site.get(jobs["later"]).errors)
    [(run_at,)] = site.sql("SELECT run_at FROM forebay.jobs WHERE id = %s", jobs["later"].id)
    assert run_at > datetime.now(timezone.utc) + timedelta(days=1)


@pytest.mark.parametrize(
    ("pause", "is_spared"), [(forebay.PauseTenant, True), (forebay.PauseQueue, False)]
)
def test_a_handler_pauses_its_tenant_or_its_queue(site, pause, is_spared):
    worker = site.worker()

    @worker.handle("call")
    def call(job):
        raise pause(600)

    first = site.enqueue("call", tenant="acme")
    site.start(worker)
    until(lambda: site.get(first).state == "scheduled")

    def is_paused(tenant):
        job = site.enqueue("other", tenant=tenant)
        return "paused" in (site.sql("SELECT forebay.why_waiting(%s)", job.id)[0][0] or "")

    assert is_paused("acme")
    assert is_paused("other") != is_spared


def test_a_mistake_in_one_job_harms_no_other(site):
    worker = site.worker()
    worker.handle("object")(lambda job: object())
    worker.handle("unawaited")(lambda job: asyncio.sleep(0))
    worker.fallback(lambda job: job.payload or job.kind)
    [(huge,)] = site.sql(
        "SELECT forebay.enqueue('k', '1e5000', queue => %s, track_for => '1 hour')", site.queue
    )
    untracked = site.enqueue("object", track_for=None)
    unstorable, unawaited = site.enqueue("object"), site.enqueue("unawaited", max_attempts=1)
    site.start(worker)

    assert site.wait(huge).result() == Decimal("1e5000")
    assert ["cannot be stored" in error for error in errors(site.wait(unstorable))] == [True]
    assert "returned a coroutine" in errors(site.wait(unawaited))[0]
    until(lambda: site.get(untracked) is None)
    assert site.wait(site.enqueue("any.other")).result() == "any.other"


def test_concurrency_is_reached_and_not_passed(site):
    worker, together = site.worker(concurrency=5), threading.Barrier(5, timeout=PATIENCE)

    @worker.handle("meet")
    def meet(job):
        together.wait()
        return threading.get_ident()

    jobs = site.enqueue_many("meet", range(20))
    site.start(worker)
    assert len({site.wait(job).result() for job in jobs}) == 5


def test_a_kinds_policy_holds_for_a_job_from_sql(site):
    worker = site.worker()

    @worker.handle("charge", max_attempts=1, timeout=0.05)
    async def charge(job):
        await asyncio.sleep(600)

    site.start(worker)
    [(job,)] = site.sql("SELECT forebay.enqueue('charge', queue => %s)", site.queue)
    dead = site.wait(job)
    assert (dead.state, dead.attempt) == ("dead", 1)


@both_deliveries
@pytest.mark.parametrize("is_async", [False, True])
def test_a_timeout_and_a_cancel_reach_the_handler(site, is_async):
    worker, reasons = site.worker(), {}

    def wait(job):
        try:
            job.report_progress({"percent": 50})
            job.sleep(600)
        finally:
            reasons[job.id] = job.cancel_reason

    async def wait_async(job):
        try:
            await job.report_progress_async({"percent": 50})
            await asyncio.sleep(600)
        finally:
            reasons[job.id] = job.cancel_reason

    worker.handle("wait")(wait_async if is_async else wait)
    slow, unwanted = site.enqueue("wait", timeout=1, max_attempts=1), site.enqueue("wait")
    site.start(worker)
    until(lambda: site.get(unwanted).progress == {"percent": 50})
    site.cancel(unwanted)

    assert [site.wait(slow).state, site.wait(unwanted).state] == ["dead", "cancelled"]
    assert reasons == {slow.id: "timeout", unwanted.id: "cancelled"}


def test_a_handler_that_blocks_the_loop_keeps_its_lease_and_holds_up_no_thread(site):
    site.sql("SELECT forebay.set_queue(%s, lease => '1 s')", site.queue)
    worker, release = site.worker(), threading.Event()
    worker.handle("quick")(lambda job: "quick")

    @worker.handle("block")
    async def block(job):
        job.report_progress("started")
        release.wait(PATIENCE)
        return job.attempt

    job = site.enqueue("block")
    site.start(worker)
    until(lambda: site.get(job).progress)
    assert site.wait(site.enqueue("quick")).result() == "quick"
    time.sleep(2.5)  # Nothing happening for over two leases is what is tested.
    release.set()
    assert (site.wait(job).result(), site.get(job).errors) == (1, [])


@both_deliveries
def test_completing_in_a_transaction_makes_its_writes_happen_once(site):
    site.sql(f"CREATE TABLE credits_{site.queue} (attempt integer)")
    worker = site.worker()

    @worker.handle("credit")
    def credit(job):
        with psycopg.connect(site.url) as connection:
            connection.execute(f"INSERT INTO credits_{site.queue} VALUES (%s)", [job.attempt])
            forebay.complete(connection, job, "paid")
            if job.attempt == 1:
                connection.rollback()
                return
        raise RuntimeError("after the commit")

    job = site.enqueue("credit")
    site.start(worker)
    assert site.wait(job).result() == "paid"
    assert site.sql(f"TABLE credits_{site.queue}") == [(2,)]


@both_deliveries
def test_each_job_of_a_batch_has_its_own_outcome(site):
    worker = site.worker()
    worker.handle_batch("double", size=3, within=600)(handlers.double_each)
    worker.handle_batch("miscount", size=9, within=0)(lambda jobs: [])

    @worker.handle_batch("insert", size=30, within=0.05)
    async def insert(jobs):
        async with await psycopg.AsyncConnection.connect(site.url) as connection:
            await forebay.aio.complete_many(connection, jobs, [-job.payload for job in jobs])

    doubles, inserts = (
        site.enqueue_many("double", [1, 0, 2]),
        site.enqueue_many("insert", range(40)),
    )
    miscount = site.enqueue("miscount", max_attempts=1)
    site.start(worker)

    ends = [(site.wait(job).state, site.get(job).output) for job in doubles]
    assert ends == [("completed", 2), ("dead", None), ("completed", 4)]
    assert [site.wait(job).result() for job in inserts] == [-n for n in range(40)]
    assert "a result for each job" in errors(site.wait(miscount))[0]


def test_a_batch_is_not_charged_for_one_job_that_was_cancelled(site):
    unwanted, other = site.enqueue_many("settle", [1, 2])
    single = site.enqueue("settle", max_attempts=1)
    worker = site.worker()

    @worker.handle_batch("settle", size=3, within=2)
    def settle(jobs):
        with psycopg.connect(site.url) as connection:
            forebay.cancel(connection, unwanted)
        with psycopg.connect(site.url) as connection:
            forebay.complete_many(connection, jobs)

    site.start(worker)
    states = [site.wait(job).state for job in (unwanted, other, single)]
    assert states == ["cancelled", "completed", "dead"]
    assert site.get(other).errors == []


def test_a_batch_that_completes_twice_is_charged(site):
    jobs = site.enqueue_many("twice", [1, 2], max_attempts=2, backoff=0.001)
    worker = site.worker()

    @worker.handle_batch("twice", size=2, within=600)
    def twice(jobs):
        with psycopg.connect(site.url) as connection:
            forebay.complete_many(connection, jobs)
            forebay.complete_many(connection, jobs)

    site.start(worker)
    assert [len(site.wait(job).errors) for job in jobs] == [2, 2]


def test_a_subscription_has_no_unique_key(site):
    with pytest.raises(TypeError, match="unknown option 'unique_key'"):
        forebay.subscribe(site.db, "name", "topic", unique_key="k")


def test_a_generator_is_refused_as_a_handler():
    def steps(job):
        yield

    async def async_steps(job):
        yield

    for handler in (steps, async_steps):
        with pytest.raises(TypeError, match="generator"):
            forebay.Worker().handle("k")(handler)


def test_a_stop_runs_the_batch_that_is_being_gathered(site):
    worker = site.worker()
    worker.handle_batch("double", size=3, within=600)(handlers.double_each)
    worker.handle("quick")(lambda job: None)
    gathered = site.enqueue("double", 4)
    site.start(worker)
    until(lambda: site.get(gathered).started_at)
    site.wait(site.enqueue("quick"))
    worker.stop()
    assert site.wait(gathered).result() == 8


def test_middleware_nests_and_sees_and_changes_the_outcome(site):
    worker, events = site.worker(), []

    @worker.use
    @contextmanager
    def outer(job):
        events.append("outer")
        with suppress(forebay.Permanent):
            yield
        events.append("suppressed")

    @worker.use
    @asynccontextmanager
    async def inner(job):
        events.append("inner")
        try:
            yield
        except KeyError as error:
            events.append("saw")
            raise forebay.Permanent("converted") from error

    @worker.handle("k")
    async def fail(job):
        raise KeyError

    site.start(worker)
    assert site.wait(site.enqueue("k")).state == "completed"
    assert events == ["outer", "inner", "saw", "suppressed"]


def test_a_trace_continues_in_the_handler(site):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    worker = site.worker()
    worker.use(forebay.tracing.continue_trace)
    worker.handle("traced")(lambda job: 1 / (job.attempt - 1))
    with trace.get_tracer("test").start_as_current_span("request") as request:
        job = site.enqueue("traced")
    site.start(worker)
    site.wait(job)

    attempts = [span for span in spans.get_finished_spans() if span.name == "traced"]
    assert [span.parent.span_id for span in attempts] == [request.context.span_id] * 2
    assert [span.status.description for span in attempts] == ["ZeroDivisionError", None]


@both_deliveries
def test_a_stop_lets_jobs_finish_and_hands_back_those_that_outlast_the_grace(site):
    worker, is_stopping = site.worker(grace=1), asyncio.Event()

    @worker.handle("k")
    async def work(job):
        await job.report_progress_async("started")
        await is_stopping.wait()
        await asyncio.sleep(job.payload)

    quick, slow = site.enqueue("k", 0), site.enqueue("k", 600, max_attempts=1)

    async def embed():
        task = asyncio.create_task(worker.run_async())
        await asyncio.to_thread(until, lambda: site.get(quick).progress and site.get(slow).progress)
        task.cancel()
        is_stopping.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(embed())
    assert site.wait(quick).state == "completed"
    successor = site.worker()
    successor.handle("k")(lambda job: job.attempt)
    site.start(successor)
    assert site.wait(slow).result() == 1


def test_a_stop_that_comes_before_the_start_is_not_missed(site):
    worker = handlers.create_worker(site.queue)
    worker.stop()
    assert site.start(worker).result(PATIENCE) is None


def test_a_worker_that_cannot_start_says_why(site, monkeypatch):
    def failure(queue=site.queue, size=1, **options):
        worker = forebay.Worker([queue], **options)
        worker.handle_batch("k", size=size)(print)
        with pytest.raises(forebay.WorkerError) as raised:
            worker.run()
        return str(raised.value)

    assert "migrate" in failure(schema="absent")
    assert "queue" in failure(queue="not a name")
    assert "needs a concurrency" in failure(size=5, concurrency=4)
    monkeypatch.setenv("FOREBAY_BIN", "/no/such/file")
    assert "FOREBAY_BIN" in failure()
    with pytest.raises(forebay.WorkerError, match="no handlers"):
        site.worker().run()
    with pytest.raises(TypeError, match="list of names"):
        forebay.Worker("mail")
    with pytest.raises(TypeError, match="give the kind"):
        site.worker().handle(print)
