"""Forebay as a Django app: a migration, two management commands and a `django.tasks` backend."""

from forebay.django._worker import close_old_connections, create_worker

__all__ = ["close_old_connections", "create_worker"]
