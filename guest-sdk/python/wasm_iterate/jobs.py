"""Consumes the queue of `sdk/jobs.sql`, whose functions hold all its rules.

    def run(context):
        return jobs.consume(send_receipt)

An exception fails that job alone, and `Fatal` leaves it no more attempts.
"""

import asyncio
import inspect
import json
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from . import _checks, metrics
from ._host import current, finish
from ._outcome import Fatal, Next
from ._sql import Row, ServerError
from ._values import Json

_UNDEFINED_FUNCTION = "42883"


@dataclass(frozen=True)
class Job:
    """One attempt at a job."""

    id: int
    """The same in every attempt, so it serves as a key against doing the work twice."""
    attempt: int
    """From 1."""
    payload: Any


def consume(
    handler: Callable[[Job], object], *, queue: str = "default", batch: int = 1, lease: _checks.Duration = 15
) -> Next:
    """Gives one batch to `handler`, job by job. The jobs of a worker that dies come back after `lease` seconds."""

    async def call(job: Job) -> None:
        if inspect.iscoroutine(returned := handler(job)):
            returned.close()
            raise _Misuse("an async handler of jobs needs `await jobs.consume_async(...)`")

    return finish(_consume(call, queue, batch, lease, blocking=True))


async def consume_async(
    handler: Callable[[Job], Awaitable[object]], *, queue: str = "default", batch: int = 1, lease: _checks.Duration = 15
) -> Next:
    """Like `consume`, but the jobs of a batch run concurrently."""
    return await _consume(handler, queue, batch, lease, blocking=False)


class _Misuse(TypeError):
    """It is the iteration that fails, and not the job."""


async def _consume(
    handler: Callable[[Job], Awaitable[object]], queue: str, batch: int, lease: _checks.Duration, blocking: bool
) -> Next:
    database, lease_ms = current().database, _checks.milliseconds(lease)
    if batch < 1 or lease_ms < 100:
        raise ValueError("a queue needs a batch above 0, and a lease of 0.1 seconds or more")
    try:
        rows = await database.query("select * from lease_jobs($1, $2, $3)", [queue, batch, lease_ms], blocking)
    except ServerError as error:
        if error.sqlstate == _UNDEFINED_FUNCTION:
            error.message += "; run sdk/jobs.sql on this database"
        raise
    if not rows:
        return Next.WAIT
    its_lease, ids = rows[0]["job_lease"], [row["job_id"] for row in rows]
    with database.repeat("select renew_jobs($1, $2, $3)", [its_lease, ids, lease_ms], lease_ms // 3):
        attempts = (_attempt(handler, row) for row in rows)
        outcomes = [await attempt for attempt in attempts] if blocking else await asyncio.gather(*attempts)
        succeeded = [job_id for job_id, failure in zip(ids, outcomes, strict=True) if not failure]
        failures = [failure for failure in outcomes if failure]
        await database.execute("call finish_jobs($1, $2, $3)", [its_lease, succeeded, Json(failures)], blocking)
    metrics.count("jobs", len(succeeded), outcome="delivered")
    metrics.count("jobs", len(failures), outcome="postponed")
    return Next.NOW


async def _attempt(handler: Callable[[Job], Awaitable[object]], row: Row) -> dict[str, object] | None:
    """Gives the failure, as `finish_jobs` takes it."""
    try:
        await handler(Job(row["job_id"], row["job_attempt"], json.loads(row["job_payload"])))
    except _Misuse:
        raise
    except Exception as error:
        logging.getLogger("jobs").warning("a job failed", exc_info=True, extra={"id": row["job_id"]})
        why = _checks.printable(f"{type(error).__name__}: {error}").replace("\0", "")
        return {"id": row["job_id"], "why": why, "is_fatal": isinstance(error, Fatal)}
    finally:
        current().supervisor.touch_watchdog()
    return None
