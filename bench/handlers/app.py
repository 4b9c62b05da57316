"""Does what its argument names, once in each iteration."""

import json
import os
import sys

import requests

from wasm_iterate import db

session = requests.Session()
RECORDS = [{"id": n, "mail": f"user{n}@example.com", "tags": ["a", "b"], "score": n + 0.5} for n in range(5000)]
WORK = {
    "empty": lambda: None,
    "request": lambda: session.get(os.environ["URL"], timeout=10).text,
    "query": lambda: db.query("select $1::int", 1),
    "json": lambda: sum(record["score"] for record in json.loads(json.dumps(RECORDS))),
}


def run(_context: object) -> None:
    WORK[sys.argv[1]]()
