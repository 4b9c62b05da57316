"""The life of a transaction, for `db` and `async_db` alike."""

from contextlib import suppress

from ._host import OpenTransaction, current
from ._sql import Error


class TransactionBase:
    _open: OpenTransaction | None = None

    async def _begin(self, blocking: bool) -> None:
        if self._open is not None:
            raise Error("this transaction has already begun; to nest one, use a savepoint")
        self._open = await current().database.begin(blocking)

    def _statements(self) -> OpenTransaction:
        if self._open is None:
            raise Error("this transaction is not open; use it inside its with block")
        return self._open

    async def _end(self, commit: bool, blocking: bool) -> None:
        ending, self._open = self._statements(), None
        await ending.end(commit, blocking)

    async def _leave(self, error: BaseException | None, blocking: bool) -> None:
        if self._open is None:
            return
        if error is None:
            return await self._end(True, blocking)
        # What ended the block matters more than a rollback that finds the connection gone.
        with suppress(Error):
            await self._end(False, blocking)
