"""`manage.py forebay ...` is the `forebay` command, on the project's database."""

import argparse
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from forebay import WorkerError, _binary
from forebay.django import _settings


class Command(BaseCommand):
    help = (
        "Runs the forebay command on this project's database: try `enqueuer`, `status` or `help`."
    )
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("arguments", nargs=argparse.REMAINDER)

    def handle(self, *_: Any, **options: Any) -> None:
        variables = {
            "FOREBAY_DATABASE_URL": _settings.database_url(),
            "FOREBAY_SCHEMA": _settings.schema(),
        }
        if redis_url := _settings.setting("REDIS_URL"):
            variables["FOREBAY_REDIS_URL"] = redis_url
        sys.stdout.flush()
        try:
            os.execve(_binary.path(), ["forebay", *options["arguments"]], os.environ | variables)
        except (WorkerError, OSError) as error:
            raise CommandError(error) from error
