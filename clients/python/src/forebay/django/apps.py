from django.apps import AppConfig


class ForebayConfig(AppConfig):
    name = "forebay.django"
    label = "forebay"
    verbose_name = "Forebay"
