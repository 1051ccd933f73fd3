import json
import os

SECRET_KEY = "test"
INSTALLED_APPS = ["forebay.django"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        **json.loads(os.environ["SHOP_DATABASE"]),
    }
}
FOREBAY = {"SCHEMA": "shop_jobs", "WORKER_SETUP": "shop.tasks.set_up"}
TASKS = {
    "default": {
        "BACKEND": "forebay.django.tasks.ForebayBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {"backoff": 0.001},
    },
    "forgetful": {"BACKEND": "forebay.django.tasks.ForebayBackend", "OPTIONS": {"track_for": None}},
}
