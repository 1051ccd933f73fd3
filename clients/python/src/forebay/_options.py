"""The options of a job, and how each becomes an argument of a SQL function."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias, TypedDict

Duration: TypeAlias = timedelta | float
"""A timedelta, or a number of seconds."""

LONGEST = timedelta(days=365)


@dataclass(frozen=True, slots=True)
class Enqueued:
    """A job that was enqueued. A `duplicate` has the id of the job that holds its unique key."""

    id: int
    duplicate: bool = False


JobId: TypeAlias = Enqueued | int


class Policy(TypedDict, total=False):
    """How a job is run and retried."""

    max_attempts: int | None
    timeout: Duration | None
    backoff: Duration | None
    backoff_factor: float | None
    max_backoff: Duration | None


class Placement(TypedDict, total=False):
    """Where a job stands among the others, and what it carries beside its payload."""

    headers: Mapping[str, str] | None
    priority: int | None
    tenant: str | None
    order_key: str | None
    private: bool | None


class EventOptions(Placement, total=False):
    """The options of `publish`."""

    unique_key: str | None
    unique_for: Duration | None
    debounce: bool | None
    delay: Duration | None
    run_at: datetime | None
    expires_at: datetime | None


class Options(EventOptions, Policy, total=False):
    """The options of `enqueue`. None means the default."""

    queue: str | None
    track_for: Duration | None
    workflow: int | None
    depends_on: Iterable[JobId] | None
    even_if_failed: bool | None
    callback: Literal["completed", "failed", "ended"] | None


class SubscriptionOptions(Placement, Policy, total=False):
    """The options of `subscribe`."""

    queue: str | None
    kind: str | None
    filter: Mapping[str, object] | None
    delay: Duration | None
    expires_in: Duration | None
    track_for: Duration | None
    ignore_keys: bool | None


class ScheduleOptions(Placement, Policy, total=False):
    """The options of `set_schedule`."""

    queue: str | None
    time_zone: str | None
    missed: Literal["skip", "once", "all"] | None


SQL_TYPES = {
    name: sql_type
    for sql_type, names in {
        "text": "name topic kind queue tenant order_key unique_key callback cron time_zone missed",
        "integer": "max_attempts priority",
        "bigint": "workflow job_id",
        "bigint[]": "depends_on",
        "float8": "backoff_factor",
        "boolean": "debounce private even_if_failed open ignore_keys",
        "interval": "delay unique_for track_for timeout backoff max_backoff keep_for expires_in",
        "timestamptz": "run_at expires_at",
        "jsonb": "payload headers filter",
    }.items()
    for name in names.split()
}


def as_timedelta(name: str, value: object) -> timedelta:
    """Checks a duration. One that is negative has already passed, and so counts as zero."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    else:
        raise TypeError(f"{name} must be a timedelta or a number of seconds")
    if not seconds <= LONGEST.total_seconds():
        raise ValueError(f"{name} must be at most 365 days")
    return timedelta(seconds=max(seconds, 0))


def as_milliseconds(name: str, value: Duration) -> int:
    return -(-as_timedelta(name, value) // timedelta(milliseconds=1))


def as_id(value: object) -> int:
    if isinstance(value, Enqueued):
        return value.id
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    raise TypeError(f"an id must be an int, and not a {type(value).__name__}")


def check(options: Mapping[str, object], allowed: Iterable[str]) -> dict[str, Any]:
    """Drops the options that are None, and gives each of the rest its one normal form.

    Only types are checked here. Postgres checks the limits, which are the same in every language.
    """
    if unknown := set(options).difference(allowed):
        raise TypeError(f"unknown option {min(unknown)!r}; there are {', '.join(sorted(allowed))}")
    return {name: _normal(name, value) for name, value in options.items() if value is not None}


def _normal(name: str, value: object) -> object:
    match SQL_TYPES[name], value:
        case "interval", _:
            return as_timedelta(name, value)
        case "bigint", _:
            return as_id(value)
        case "bigint[]", Iterable() as ids:
            return [as_id(each) for each in ids]
        case "timestamptz", datetime() as moment:
            if moment.utcoffset() is None:
                raise ValueError(f"{name} must be a datetime with a time zone")
            return moment
        case "jsonb", Mapping() as mapping:
            return dict(mapping)
        case (
            ("text", str()) | ("boolean", bool()) | ("integer", int()) | ("float8", int() | float())
        ):
            return value
    raise TypeError(f"{name} cannot be a {type(value).__name__}")
