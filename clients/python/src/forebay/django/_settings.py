"""The `FOREBAY` setting, and how Django's database is described to the `forebay` program."""

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from forebay._statement import schema_name

_KEYS = ("DATABASE", "DATABASE_URL", "REDIS_URL", "SCHEMA", "WORKER_SETUP")

# These options of a database are for Django or psycopg, and the rest are libpq's.
_NOT_FOR_LIBPQ = {
    "assume_role",
    "context",
    "cursor_factory",
    "isolation_level",
    "pool",
    "prepare_threshold",
    "server_side_binding",
}


def setting(key: str) -> str | None:
    given: dict[str, str] = getattr(settings, "FOREBAY", {})
    if unknown := set(given).difference(_KEYS):
        raise ImproperlyConfigured(f"FOREBAY has no key {min(unknown)!r}, only {', '.join(_KEYS)}")
    return given.get(key)


def database_alias() -> str:
    return setting("DATABASE") or DEFAULT_DB_ALIAS


def schema() -> str:
    return schema_name(setting("SCHEMA"))


def database_url() -> str:
    """Names the database that Django enqueues in, whatever the environment's URLs say."""
    connection = connections[database_alias()]
    if connection.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"Forebay needs Postgres, and the database {connection.alias!r} is {connection.vendor}"
        )
    if url := setting("DATABASE_URL"):
        return url
    database = connection.settings_dict
    options = database["OPTIONS"]
    keys = {key: value for key, value in options.items() if key not in _NOT_FOR_LIBPQ}
    keys |= {"dbname": database["NAME"]}
    keys |= {k.lower(): database[k] for k in ("USER", "PASSWORD", "HOST", "PORT") if database[k]}
    if role := options.get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        keys["options"] = f"{keys.get('options', '')} -c role={escaped}".strip()
    return " ".join(
        f"{key}={_quoted(value)}" for key, value in keys.items() if value not in ("", None)
    )


def _quoted(value: object) -> str:
    return "'{}'".format(str(value).replace("\\", "\\\\").replace("'", "\\'"))
