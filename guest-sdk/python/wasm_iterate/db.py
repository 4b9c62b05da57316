"""Queries on the database that the loop's `postgres` setting names. `async_db` has them for asyncio."""

from typing import Self

from ._host import current, finish
from ._sql import Denied, Error, Row, ServerError, TooLarge, Unavailable
from ._transaction import TransactionBase
from ._values import Json

__all__ = ["Denied", "Error", "Json", "Row", "ServerError", "TooLarge", "Transaction", "Unavailable"]
__all__ += ["execute", "query", "transaction"]


def query(sql: str, *params: object) -> list[Row]:
    """Runs one statement on a pooled connection, with `params` as `$1`, `$2` and so on, and gives its rows."""
    return finish(current().database.query(sql, params, blocking=True))


def execute(sql: str, *params: object) -> int:
    """Like `query`, but gives how many rows the statement affected or returned."""
    return finish(current().database.execute(sql, params, blocking=True))


def transaction() -> "Transaction":
    """For `with db.transaction() as tx`, which commits at its end, and rolls back on an exception."""
    return Transaction()


class Transaction(TransactionBase):
    """Statements that run in order on one connection, and take effect together."""

    def query(self, sql: str, *params: object) -> list[Row]:
        return finish(self._statements().query(sql, params, blocking=True))

    def execute(self, sql: str, *params: object) -> int:
        return finish(self._statements().execute(sql, params, blocking=True))

    def rollback(self) -> None:
        """Undoes the statements, and ends the transaction."""
        finish(self._end(commit=False, blocking=True))

    def __enter__(self) -> Self:
        finish(self._begin(blocking=True))
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        finish(self._leave(error, blocking=True))
