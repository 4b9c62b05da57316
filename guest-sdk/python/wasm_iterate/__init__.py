"""Write wasm-iterate plugins in Python.

A handler is `def run(context)` or `async def run(context)` in `app.py`. An exception fails the iteration.
"""

from . import async_db, db, jobs, metrics, state
from ._context import Context
from ._outcome import Fatal, Next, Retry

__all__ = ["Context", "Fatal", "Next", "Retry", "async_db", "db", "jobs", "metrics", "state"]
