"""The calls of `db`, for asyncio. Statements overlap, and cancelling a task cancels its statement on the server."""

from typing import Self

from ._host import current
from ._sql import Row
from ._transaction import TransactionBase


async def query(sql: str, *params: object) -> list[Row]:
    """Runs one statement on a pooled connection, with `params` as `$1`, `$2` and so on, and gives its rows."""
    return await current().database.query(sql, params, blocking=False)


async def execute(sql: str, *params: object) -> int:
    """Like `query`, but gives how many rows the statement affected or returned."""
    return await current().database.execute(sql, params, blocking=False)


def transaction() -> "Transaction":
    """For `async with async_db.transaction() as tx`, which commits at its end, and rolls back on an exception."""
    return Transaction()


class Transaction(TransactionBase):
    """Statements that run in order on one connection, and take effect together."""

    async def query(self, sql: str, *params: object) -> list[Row]:
        return await self._statements().query(sql, params, blocking=False)

    async def execute(self, sql: str, *params: object) -> int:
        return await self._statements().execute(sql, params, blocking=False)

    async def rollback(self) -> None:
        """Undoes the statements, and ends the transaction."""
        await self._end(commit=False, blocking=False)

    async def __aenter__(self) -> Self:
        await self._begin(blocking=False)
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        await self._leave(error, blocking=False)
