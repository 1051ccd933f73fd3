import os

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.tasks import task

import forebay


def query(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


@task(queue_name="mail", priority=5)
def add(first, second):
    return first + second


@task
async def shout(text):
    return text.upper()


@task(takes_context=True, max_attempts=2)
def fail(context, secret):
    raise KeyError(f"{secret} {context.attempt}")


@task(takes_context=True)
def hold(context, path):
    while not os.path.exists(path):
        context.job.sleep(0.01)


@task(takes_context=True)
def lose_connection(context):
    if context.attempt == 1:
        query("SELECT pg_terminate_backend(pg_backend_pid())")
    return query("SELECT pg_backend_pid()")


@task(takes_context=True, timeout=3)
def hang_in_a_transaction(context):
    with transaction.atomic():
        query("SELECT pg_advisory_xact_lock(7)")
        while context.attempt == 1:
            query("SELECT pg_sleep(0.05)")
    return context.attempt


@task(takes_context=True)
def refund(context, cents):
    with transaction.atomic():
        forebay.complete(connection, context.job, {"cents": cents})


def credit(job):
    with transaction.atomic():
        forebay.complete(connection, job, "once")


async def lose_connection_async(job):
    if job.attempt == 1:
        await sync_to_async(query)("SELECT pg_terminate_backend(pg_backend_pid())")
    return await sync_to_async(query)("SELECT pg_backend_pid()")


def set_up(worker):
    worker.handle("lose_connection", max_attempts=2, backoff=0.001)(lose_connection_async)
    worker.handle("credit")(credit)
