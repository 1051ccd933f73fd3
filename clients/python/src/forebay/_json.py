"""JSON in which no number loses a digit, and which Postgres will accept."""

import json
import re
import secrets
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

# The standard encoder cannot write a Decimal as a number. It writes a string that starts with this
# mark, and the quotes are then taken off. The mark is random, so that no user's string has it.
_MARK = secrets.token_hex(16)
_MARKED = re.compile(f'"{_MARK}([^"]*)"')
_ESCAPED_NUL = re.compile(r"(?<!\\)(?:\\\\)*\\u0000")
_STRING_OR_LARGE_FLOAT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|([\d.]+e\+\d+)')


def _convert(value: object) -> str:
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError("JSON has no NaN and no infinity")
        return f"{_MARK}{value}"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def _with_point(token: re.Match[str]) -> str:
    """Postgres would store 1e+23 as an integer, and that int does not equal the float."""
    return f"{Decimal(token[1]):f}.0" if token[1] else token[0]


def _parse_fraction(text: str) -> float | Decimal:
    number = float(text)
    shortest = repr(number)
    return number if shortest == text or Decimal(shortest) == Decimal(text) else Decimal(text)


def _parse_integer(text: str) -> int | Decimal:
    try:
        return int(text)
    except ValueError:
        # Python refuses to read an int of over 4,300 digits, and Postgres can store one.
        return Decimal(text)


# It spaces its output as Postgres does, so that the two agree on a value's size.
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_convert).encode
_decode = json.JSONDecoder(parse_float=_parse_fraction).decode
_decode_slowly = json.JSONDecoder(parse_float=_parse_fraction, parse_int=_parse_integer).decode


def dumps(value: object) -> str:
    """Writes a value as one line, or raises TypeError or ValueError."""
    text = _encode(value)
    if "\\u0000" in text and _ESCAPED_NUL.search(text):
        raise ValueError("Postgres cannot store the character NUL in JSON")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise ValueError("JSON cannot hold a lone surrogate") from None
    if "e+" in text:
        text = _STRING_OR_LARGE_FLOAT.sub(_with_point, text)
    return _MARKED.sub(r"\1", text) if _MARK in text else text


def loads(text: str) -> Any:
    """Reads a value. A number with more digits than a float holds becomes a Decimal."""
    try:
        return _decode(text)
    except ValueError:
        return _decode_slowly(text)


def dumps_limited(what: str, value: object, limit: int = 1 << 20) -> str:
    text = dumps(value)
    if len(text) * 4 > limit and len(text.encode()) > limit:
        raise ValueError(f"{what} must be at most {limit} bytes of JSON")
    return text


def dumps_output(value: object) -> str | None:
    """A handler that returns nothing has no output, and so costs no write."""
    return None if value is None else dumps_limited("an output", value)
