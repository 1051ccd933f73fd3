"""Signs up each name on the command line. A user and their job commit together, or not at all."""

import os
import sys

import psycopg
from psycopg.types.json import Jsonb

with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
    db.execute("CREATE TEMPORARY TABLE users (name text PRIMARY KEY)")
    for name in sys.argv[1:]:
        try:
            with db.transaction():
                db.execute("SELECT forebay.enqueue('greet', %s)", [Jsonb({"name": name})])
                db.execute("INSERT INTO users VALUES (%s)", [name])
            print(f"{name} signed up")
        except psycopg.errors.UniqueViolation:
            print(f"{name} is taken, so that job was rolled back")
