"""Sends statements through the caller's own connection, whichever library it is from.

No library is imported here. A connection can only be of one that the application has imported.
"""

import asyncio
import functools
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

from forebay import _json
from forebay._statement import Operation, Statement
from forebay.errors import LeaseLost, NoTransaction

P = ParamSpec("P")
T = TypeVar("T")

Connection: TypeAlias = object
"""A connection of psycopg, psycopg2, asyncpg or Django, or a SQLAlchemy session or connection."""

Send: TypeAlias = Callable[[Any, Statement], str | None]
AsyncSend: TypeAlias = Callable[[Any, Statement], Awaitable[str | None]]

# libpq's status of a connection that is in no transaction.
_IDLE = 0

# While `forebay.testing.capture` is active, the last of these stands in for every connection.
stand_ins: list[object] = []


def _require_transaction(statement: Statement, has_one: bool, how: str) -> None:
    if statement.writes and not has_one:
        raise NoTransaction(
            "this connection is in autocommit mode, so the change would commit apart from your "
            f"other writes; {how}"
        )


def _psycopg_cursor(connection: Any, statement: Statement) -> tuple[Any, str, bool]:
    """Also says whether a read will open a transaction, which its sender must then end."""
    psycopg = sys.modules["psycopg"]
    is_idle = connection.info.transaction_status == _IDLE
    how = "call this inside `connection.transaction()`"
    _require_transaction(statement, not (connection.autocommit and is_idle), how)
    cursor = connection.cursor(row_factory=psycopg.rows.tuple_row)
    is_raw = _is(cursor, "psycopg", "RawCursor") or _is(cursor, "psycopg", "AsyncRawCursor")
    sql = statement.sql if is_raw else statement.sql.replace("$1", "%s")
    return cursor, sql, is_idle and not statement.writes


def _psycopg(connection: Any, statement: Statement) -> Any:
    cursor, sql, must_end = _psycopg_cursor(connection, statement)
    try:
        with cursor:
            return cursor.execute(sql, [statement.parameter]).fetchone()[0]
    finally:
        if must_end:
            connection.rollback()


async def _psycopg_async(connection: Any, statement: Statement) -> Any:
    cursor, sql, must_end = _psycopg_cursor(connection, statement)
    try:
        async with cursor:
            await cursor.execute(sql, [statement.parameter])
            return (await cursor.fetchone())[0]
    finally:
        if must_end:
            await connection.rollback()


def _psycopg2(connection: Any, statement: Statement) -> Any:
    was_idle = connection.info.transaction_status == _IDLE
    with connection.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor) as cursor:
        if statement.writes and connection.autocommit and was_idle:
            # Inside `with connection:`, the transaction begins only with the first statement.
            cursor.execute("SELECT")
            has_begun = connection.info.transaction_status != _IDLE
            _require_transaction(statement, has_begun, "call this inside `with connection:`")
        try:
            cursor.execute(statement.sql.replace("$1", "%s"), [statement.parameter])
            return cursor.fetchone()[0]
        finally:
            if was_idle and not statement.writes:
                connection.rollback()


async def _asyncpg(connection: Any, statement: Statement) -> Any:
    how = "call this inside `connection.transaction()`"
    _require_transaction(statement, connection.is_in_transaction(), how)
    return await connection.fetchval(statement.sql, statement.parameter)


def _django(connection: Any, statement: Statement) -> Any:
    if connection.vendor != "postgresql":
        raise TypeError(f"Forebay needs Postgres, and this database is {connection.vendor}")
    how = f"call this inside `transaction.atomic(using={connection.alias!r})`"
    _require_transaction(statement, not connection.get_autocommit(), how)
    with connection.cursor() as cursor:
        cursor.execute(statement.sql.replace("$1", "%s"), [statement.parameter])
        return cursor.fetchone()[0]


def _django_proxy(proxy: Any, statement: Statement) -> Any:
    return _django(sys.modules["django.db"].connections[proxy.alias], statement)


def _sqlalchemy(given: Any, statement: Statement) -> Any:
    must_end = not (given.in_transaction() or statement.writes)
    connection = given.connection() if _is(given, "sqlalchemy.orm", "Session") else given
    autocommits = getattr(connection.connection.dbapi_connection, "autocommit", False)
    _require_transaction(statement, not autocommits, "use an isolation level other than AUTOCOMMIT")
    sql = sys.modules["sqlalchemy"].text(statement.sql.replace("$1", ":given"))
    try:
        return connection.execute(sql, {"given": statement.parameter}).scalar_one()
    except sys.modules["sqlalchemy.exc"].StatementError as error:
        # Its message would quote the payload.
        error.hide_parameters = True
        raise
    finally:
        if must_end:
            # The transaction holds only this read. A rollback would expire the session's objects.
            given.commit()


async def _sqlalchemy_async(given: Any, statement: Statement) -> Any:
    return await given.run_sync(_sqlalchemy, statement)


def _outbox(outbox: Any, statement: Statement) -> Any:
    return outbox._answer(statement)


async def _outbox_async(outbox: Any, statement: Statement) -> Any:
    return outbox._answer(statement)


_BLOCKING: dict[tuple[str, str], Send] = {
    ("psycopg", "Connection"): _psycopg,
    ("psycopg2.extensions", "connection"): _psycopg2,
    ("django.db.backends.base.base", "BaseDatabaseWrapper"): _django,
    ("django.utils.connection", "ConnectionProxy"): _django_proxy,
    ("sqlalchemy.engine", "Connection"): _sqlalchemy,
    ("sqlalchemy.orm", "Session"): _sqlalchemy,
    ("sqlalchemy.orm", "scoped_session"): lambda scope, sql: _sqlalchemy(scope(), sql),
    ("forebay.testing", "Outbox"): _outbox,
}
_ASYNC: dict[tuple[str, str], AsyncSend] = {
    ("psycopg", "AsyncConnection"): _psycopg_async,
    ("asyncpg", "Connection"): _asyncpg,
    ("sqlalchemy.ext.asyncio", "AsyncConnection"): _sqlalchemy_async,
    ("sqlalchemy.ext.asyncio", "AsyncSession"): _sqlalchemy_async,
    ("sqlalchemy.ext.asyncio", "async_scoped_session"): (
        lambda scope, sql: _sqlalchemy_async(scope(), sql)
    ),
    ("forebay.testing", "Outbox"): _outbox_async,
}


def _is(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _driver(connection: object, drivers: dict[tuple[str, str], T]) -> T:
    for (module, name), driver in drivers.items():
        if _is(connection, module, name):
            return driver
    given = f"{type(connection).__module__}.{type(connection).__name__}"
    if any(_is(connection, *each) for each in _ASYNC):
        raise TypeError(f"{given} is async, so await the function of this name in forebay.aio")
    if any(_is(connection, *each) for each in _BLOCKING):
        raise TypeError(f"{given} is not async, so call the function of this name in forebay")
    if given.lower().endswith(("pool", "engine", "sessionmaker", "connectionhandler")):
        raise TypeError(
            f"{given} hands out connections, and a job must commit with your other writes; "
            "pass the connection or session that your transaction is on"
        )
    raise TypeError(
        "expected a connection of psycopg, psycopg2, asyncpg or Django, or a SQLAlchemy session "
        f"or connection, but got {given}"
    )


def _raise_if_lease_lost(error: Exception) -> None:
    # Django and SQLAlchemy each wrap the driver's error, which is then the cause.
    for each in (error, error.__cause__):
        if "FB001" in (getattr(each, "sqlstate", None), getattr(each, "pgcode", None)):
            raise LeaseLost("this attempt has ended, or its job was cancelled") from error


def blocking(operation: Callable[P, Operation[T]]) -> Callable[Concatenate[Connection, P], T]:
    """Makes a function that runs the operation on the connection that it is given first."""

    @functools.wraps(operation, assigned=("__name__", "__qualname__", "__doc__"))
    def run(connection: Connection, /, *args: P.args, **kwargs: P.kwargs) -> T:
        connection = stand_ins[-1] if stand_ins else connection
        send = _driver(connection, _BLOCKING)
        steps, answer = operation(*args, **kwargs), None
        while True:
            try:
                step = steps.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if not isinstance(step, Statement):
                time.sleep(step)
                continue
            try:
                answer = _json.loads(send(connection, step) or "null")
            except Exception as error:
                _raise_if_lease_lost(error)
                raise

    del run.__wrapped__  # Its signature lacks the connection.
    return run


def awaitable(
    operation: Callable[P, Operation[T]],
) -> Callable[Concatenate[Connection, P], Coroutine[Any, Any, T]]:
    """Does what `blocking` does, for async connections."""

    @functools.wraps(operation, assigned=("__name__", "__qualname__", "__doc__"))
    async def run(connection: Connection, /, *args: P.args, **kwargs: P.kwargs) -> T:
        connection = stand_ins[-1] if stand_ins else connection
        send = _driver(connection, _ASYNC)
        steps, answer = operation(*args, **kwargs), None
        while True:
            try:
                step = steps.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if not isinstance(step, Statement):
                await asyncio.sleep(step)
                continue
            try:
                answer = _json.loads(await send(connection, step) or "null")
            except Exception as error:
                _raise_if_lease_lost(error)
                raise

    del run.__wrapped__  # Its signature lacks the connection.
    return run
