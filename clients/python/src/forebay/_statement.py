"""One SQL statement, in a form that every driver can send.

A statement has one parameter and one result, and both are JSON as plain text. So no driver's type
adapters, row factories or JSON codecs can change a value on its way.
"""

import os
import re
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar

from forebay import _json
from forebay._options import SQL_TYPES

T = TypeVar("T")

_SCHEMA = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,47}")

# The Django app sets this from the project's settings.
project_schema: str | None = None


@dataclass(frozen=True, slots=True)
class Statement:
    name: str
    """What it does, for the test helpers, which answer without SQL."""
    sql: str
    """Has `$1` exactly once."""
    rows: Sequence[Mapping[str, Any]]
    """The parameter, before it is encoded."""
    parameter: str
    writes: bool


Operation: TypeAlias = Generator[Statement | float, Any, T]
"""Yields statements to run, or seconds to wait, and is sent each statement's result.

That lets one implementation serve blocking and async drivers alike.
"""


def schema_name(given: str | None) -> str:
    name = given or project_schema or os.environ.get("FOREBAY_SCHEMA", "").strip() or "forebay"
    if not _SCHEMA.fullmatch(name):
        raise ValueError(
            "schema must be 1 to 48 of a-z 0-9 _ and start with neither a digit nor pg_"
        )
    return name


def statement(
    name: str, sql: str, rows: Sequence[Mapping[str, Any]], schema: str | None, *, writes: bool
) -> Statement:
    """In `sql`, `$1` is `rows` as a JSON array, and `forebay.` stands for the schema."""
    sql = sql.replace("forebay.", f'"{schema_name(schema)}".')
    sql = sql.replace("$1", "CAST(CAST($1 AS text) AS json)")
    encodable = [{key: _encodable(value) for key, value in row.items()} for row in rows]
    return Statement(name, sql, rows, _json.dumps(encodable), writes)


def call(function: str, rows: Sequence[Mapping[str, Any]], schema: str | None) -> Statement:
    """Calls a function once for each row, in order, and gives the list of its answers.

    A row holds named arguments. Those that no row has are left to the function's defaults.
    """
    names = sorted({name for row in rows for name in row})
    # A payload is already JSON text, which keeps JSON's null apart from SQL's.
    columns = ", ".join(f'"{n}" {"text" if n == "payload" else SQL_TYPES[n]}' for n in names)
    arguments = ", ".join(f'"{n}" => CAST(given."{n}" AS {SQL_TYPES[n]})' for n in names)
    sql = (
        "SELECT CAST(json_agg(answer ORDER BY given.ordinality) AS text) "
        f"FROM ROWS FROM (json_to_recordset($1) AS ({columns})) WITH ORDINALITY AS given, "
        f"forebay.{function}({arguments}) AS answer"
    )
    return statement(function, sql, rows, schema, writes=True)


def _encodable(value: object) -> object:
    return f"{value.total_seconds():.6f} seconds" if isinstance(value, timedelta) else value
