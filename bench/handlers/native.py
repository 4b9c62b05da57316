"""The same work on CPython, with its usual driver: `native.py WORK TIMES`."""

import os
import sys

import psycopg

from app import WORK, run

connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
WORK["query"] = lambda: connection.execute("select %s::int", [1]).fetchall()
for _ in range(int(sys.argv[2])):
    run(None)
