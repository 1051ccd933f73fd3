"""Forebay as a Django app: a migration, two management commands and a `django.tasks` backend."""

from forebay.django._worker import create_worker

__all__ = ["create_worker"]
