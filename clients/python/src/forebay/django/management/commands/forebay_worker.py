"""`manage.py forebay_worker` runs the project's tasks."""

from typing import Any

import django
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections
from django.utils.module_loading import import_string

from forebay import WorkerError
from forebay.django import _settings, create_worker

_WORKER_OPTIONS = ("concurrency", "processes", "strict", "timeout", "grace", "listen")


class Command(BaseCommand):
    help = "Runs this project's tasks until it is stopped by SIGINT or SIGTERM."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add(
            "--queue",
            action="extend",
            nargs="+",
            metavar="NAME[=WEIGHT]",
            help="The queues to take tasks from. The default is the QUEUES of the TASKS setting.",
        )
        add("--strict", action="store_true", help="Take the queues in strict order.")
        add("--concurrency", type=int, metavar="N", help="Tasks at once. The default is 16.")
        add("--processes", type=int, metavar="N", help="Use processes, which a timeout can stop.")
        add("--timeout", type=float, metavar="SECONDS", help="For tasks without one: 300.")
        add("--grace", type=float, metavar="SECONDS", help="For running tasks at shutdown: 25.")
        add("--listen", metavar="IP:PORT", help="Serve /metrics, /healthz and /readyz.")

    def handle(self, *_: Any, **options: Any) -> None:
        task_queues = None
        if django.VERSION >= (6,):
            from forebay.django import tasks

            task_queues = tasks.configured_queues()
        queues = options["queue"] or task_queues or ["default"]
        try:
            worker = create_worker(queues, **{name: options[name] for name in _WORKER_OPTIONS})
        except ValueError as error:
            raise CommandError(error) from error
        if task_queues is not None:
            worker.fallback(tasks.run_task)
        if setup := _settings.setting("WORKER_SETUP"):
            import_string(setup)(worker)
        elif task_queues is None:
            raise CommandError(
                "there is nothing to run: give a backend in TASKS the BACKEND "
                "'forebay.django.tasks.ForebayBackend', or set FOREBAY['WORKER_SETUP']"
            )
        # Handlers have connections of their own, so those of the system checks would only idle.
        connections.close_all()
        try:
            worker.run()
        except WorkerError as error:
            raise CommandError(error) from error
