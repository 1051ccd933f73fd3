"""Procrastinate, on Postgres, with an async handler. Keys: concurrency, pool.

Its jobs are in `procrastinate.procrastinate_jobs`, and are deleted when they succeed.
"""

import sys

import procrastinate
import psycopg
import roles

CONNECTION = {"options": "-c search_path=procrastinate"}
POOL = roles.OPTIONS.get("pool", 4)

connector = procrastinate.PsycopgConnector(
    conninfo=roles.URL, kwargs=CONNECTION, min_size=POOL, max_size=POOL
)
app = procrastinate.App(connector=connector)


@app.task(name="noop", queue="bench")
async def noop(**payload: object) -> None:
    roles.count()


def work() -> None:
    app.run_worker(concurrency=roles.OPTIONS.get("concurrency", 1), delete_jobs="successful")


if sys.argv[1] == "insert":
    with psycopg.connect(roles.URL) as connection:
        connection.execute("CREATE SCHEMA procrastinate")
    with app.open():
        app.schema_manager.apply_schema()
        roles.main(work, lambda payloads: noop.batch_defer(*payloads))
else:
    roles.main(work)
