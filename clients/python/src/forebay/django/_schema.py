"""Installs Forebay's schema from a Django migration."""

import os
import subprocess

from django.apps.registry import Apps
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from forebay import Error, _binary
from forebay.django import _settings


def upgrade(_: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """Brings the schema up to the binary's version, from whichever it has. A repeat does nothing."""
    if editor.connection.alias != _settings.database_alias():
        return
    # This refuses a database that is not Postgres, with the reason.
    _settings.database_url()
    schema = _settings.schema()
    with editor.connection.cursor() as cursor:
        cursor.execute(
            "SELECT to_regproc(%s) IS NOT NULL, to_regclass(%s) IS NOT NULL",
            [f'"{schema}".schema_version', f'"{schema}".migrations'],
        )
        # The first version has only the table.
        has_function, version = cursor.fetchone()
        if has_function:
            cursor.execute(f'SELECT "{schema}".schema_version()')
            (version,) = cursor.fetchone()
        if sql := _sql_after(int(version), schema).strip():
            cursor.execute(sql)


def _sql_after(version: int, schema: str) -> str:
    printed = subprocess.run(
        [_binary.path(), "migrate", "--print", f"--from={version}"],
        env={**os.environ, "FOREBAY_SCHEMA": schema},
        capture_output=True,
        encoding="utf-8",
    )
    if printed.returncode:
        raise Error(f"`forebay migrate --print` failed: {printed.stderr.strip()}")
    return printed.stdout
