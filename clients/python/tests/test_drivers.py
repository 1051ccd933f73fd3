"""Every library's transaction carries a job, and nothing else is taken for a transaction."""

import asyncio
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from decimal import Decimal

import asyncpg
import psycopg
import psycopg2
import psycopg2.extras
import psycopg2.pool
import psycopg_pool
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from support import PATIENCE

import forebay

AWKWARD = {
    "big": 2**200 + 1,
    "exact": Decimal("12345678901234567890.000000000000000001"),
    "floats": [0.1, 1e23, -1.7976931348623157e308, '"1e+23'],
    "text": 'it\'s %s $1 :given \\u0000 \\ "forebay.x" ü 😀\n\u2028',
    "null": None,
}


def engine_of(url, driver="psycopg", create=sqlalchemy.create_engine, **options):
    url = sqlalchemy.make_url(url).set(drivername=f"postgresql+{driver}")
    return create(url, poolclass=sqlalchemy.NullPool, **options)


@contextmanager
def psycopg_implicit(url):
    with psycopg.connect(url, row_factory=psycopg.rows.dict_row) as connection:
        yield connection


@contextmanager
def psycopg_raw_block(url):
    options = {"autocommit": True, "cursor_factory": psycopg.RawCursor}
    with psycopg.connect(url, **options) as connection, connection.transaction():
        yield connection


@contextmanager
def psycopg_from_pool(url):
    with psycopg_pool.ConnectionPool(url, min_size=1, open=True) as pool, pool.connection() as one:
        yield one


@contextmanager
def psycopg2_implicit(url):
    connection = psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)
    with closing(connection), connection:
        yield connection


@contextmanager
def psycopg2_block(url):
    with closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        with connection:
            yield connection


def sqlalchemy_connection(url):
    return engine_of(url, "psycopg2").begin()


def sqlalchemy_session(url):
    return sessionmaker(engine_of(url)).begin()


@contextmanager
def sqlalchemy_scoped(url):
    scope = scoped_session(sessionmaker(engine_of(url)))
    with scope() as session, session.begin():
        yield scope


@asynccontextmanager
async def psycopg_async(url):
    async with await psycopg.AsyncConnection.connect(url) as connection:
        yield connection


@asynccontextmanager
async def asyncpg_from_pool(url):
    async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:
        # A codec of the application's must not change what Forebay sends or reads.
        await connection.set_type_codec("json", encoder=repr, decoder=len, schema="pg_catalog")
        async with connection.transaction():
            yield connection


@asynccontextmanager
async def sqlalchemy_async_session(url):
    async with (
        AsyncSession(engine_of(url, "asyncpg", create_async_engine)) as session,
        session.begin(),
    ):
        yield session


def sqlalchemy_async_connection(url):
    return engine_of(url, "psycopg", create_async_engine).begin()


TRANSACTIONS = [
    psycopg_implicit,
    psycopg_raw_block,
    psycopg_from_pool,
    psycopg2_implicit,
    psycopg2_block,
    sqlalchemy_connection,
    sqlalchemy_session,
    sqlalchemy_scoped,
    psycopg_async,
    asyncpg_from_pool,
    sqlalchemy_async_session,
    sqlalchemy_async_connection,
]


def call_in(transaction, name, *args, then=lambda: None, **options):
    """Calls the function of this name that suits the transaction, and `then` before the commit."""

    async def call_async():
        async with transaction as connection:
            answer = await getattr(forebay.aio, name)(connection, *args, **options)
            then()
        return answer

    if hasattr(transaction, "__aenter__"):
        return asyncio.run(call_async())
    with transaction as connection:
        answer = getattr(forebay, name)(connection, *args, **options)
        then()
    return answer


@pytest.mark.parametrize("begin", TRANSACTIONS)
def test_a_job_commits_or_rolls_back_with_the_transaction_and_keeps_every_digit(site, begin):
    with suppress(ZeroDivisionError):
        call_in(begin(site.url), "enqueue", "k", "lost", queue=site.queue, then=lambda: 1 / 0)
    site.sql("SELECT setval(s, greatest(nextval(s), 9007199254740992)) FROM "
             "to_regclass('forebay.staged_jobs_id_seq') AS s")  # fmt: skip

    job = call_in(begin(site.url), "enqueue", "k", AWKWARD, queue=site.queue, delay=600)

    assert job.id > 2**53
    assert site.stored("id") == [(job.id,)]
    assert call_in(begin(site.url), "get_job", job).payload == AWKWARD


@pytest.mark.parametrize("begin", TRANSACTIONS)
def test_an_error_from_postgres_does_not_quote_the_payload(site, begin):
    with pytest.raises(Exception, match="priority must") as raised:
        call_in(begin(site.url), "enqueue", "k", "hunter2", priority=1000)
    assert "hunter2" not in str(raised.value)


def test_every_driver_completes_a_job_once_and_reports_a_lost_lease(site):
    worker, lost = site.worker(), []

    @worker.handle("k")
    def complete_twice(job):
        begin = TRANSACTIONS[job.payload]
        call_in(begin(site.url), "complete", job, begin.__name__)
        try:
            call_in(begin(site.url), "complete", job)
        except forebay.LeaseLost:
            lost.append(job.payload)

    jobs = site.enqueue_many("k", range(len(TRANSACTIONS)))
    run = site.start(worker)
    assert [site.wait(job).result() for job in jobs] == [each.__name__ for each in TRANSACTIONS]
    worker.stop()
    run.result(PATIENCE)
    assert sorted(lost) == list(range(len(TRANSACTIONS)))


def test_a_pool_or_an_engine_is_refused(site):
    engine = engine_of(site.url)
    pool = psycopg_pool.ConnectionPool(site.url, open=False)
    for given in (pool, psycopg2.pool.SimpleConnectionPool(0, 1), engine, sessionmaker(engine)):
        with pytest.raises(TypeError, match="hands out connections"):
            forebay.enqueue(given, "k")

    async def try_async():
        async_engine = engine_of(site.url, "asyncpg", create_async_engine)
        async_pool = psycopg_pool.AsyncConnectionPool(site.url, open=False)
        for given in (asyncpg.create_pool(site.url), async_pool, async_engine):
            with pytest.raises(TypeError, match="hands out connections"):
                await forebay.aio.enqueue(given, "k")
        with pytest.raises(TypeError, match=r"forebay\.aio"):
            forebay.enqueue(AsyncSession(async_engine), "k")
        with pytest.raises(TypeError, match="is not async"):
            await forebay.aio.enqueue(site.db, "k")

    asyncio.run(try_async())
    with pytest.raises(TypeError, match=r"but got builtins\.str$"):
        forebay.enqueue(site.url, "k")


def test_autocommit_outside_a_transaction_is_refused(site):
    options = {"isolation_level": "AUTOCOMMIT"}
    old = site.cleanup.enter_context(closing(psycopg2.connect(site.url)))
    old.autocommit = True
    with Session(engine_of(site.url, **options)) as session, session.begin():
        for given in (site.db, old, session):
            with pytest.raises(forebay.NoTransaction):
                forebay.enqueue(given, "k", queue=site.queue)

    async def try_async():
        plain = await asyncpg.connect(site.url)
        async with (
            await psycopg.AsyncConnection.connect(site.url, autocommit=True) as connection,
            AsyncSession(engine_of(site.url, "asyncpg", create_async_engine, **options)) as one,
            engine_of(site.url, "psycopg", create_async_engine, **options).begin() as other,
        ):
            for given in (plain, connection, one, other):
                with pytest.raises(forebay.NoTransaction):
                    await forebay.aio.enqueue(given, "k", queue=site.queue)
        await plain.close()

    asyncio.run(try_async())
    assert site.stored() == []


def test_a_read_leaves_the_connection_as_it_found_it(site):
    job = site.enqueue("k")
    old = site.cleanup.enter_context(closing(psycopg2.connect(site.url)))
    for connection in (site.connect(), old):
        assert forebay.get_job(connection, job).id == job.id
        assert connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
        uncommitted = forebay.enqueue(connection, "k", queue=site.queue)
        assert forebay.get_job(connection, uncommitted)
        connection.commit()
        assert site.get(uncommitted)
    with Session(engine_of(site.url)) as session:
        assert forebay.get_job(session, job).id == job.id
        assert not session.in_transaction()
