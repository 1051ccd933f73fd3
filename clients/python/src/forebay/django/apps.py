from django.apps import AppConfig

from forebay import _statement
from forebay.django import _settings


class ForebayConfig(AppConfig):
    name = "forebay.django"
    label = "forebay"
    verbose_name = "Forebay"

    def ready(self) -> None:
        _statement.project_schema = _settings.setting("SCHEMA")
