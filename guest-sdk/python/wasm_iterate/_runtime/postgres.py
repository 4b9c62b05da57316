"""Statements, over `wasm-iterate:postgres`."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from componentize_py_types import Err
from wit_world.imports import client

from .. import _checks, _sql, _values
from .event_loop import take_slot, wait

_KINDS = ("boolean", "integer", "float", "numeric", "text", "bytes", "uuid", "timestamptz", "timestamp", "json")
_SCALARS = {kind: getattr(client, f"Scalar_{kind.title()}") for kind in _KINDS}


class Database:
    async def query(self, sql: str, params: Sequence[object], blocking: bool) -> list[_sql.Row]:
        with ExitStack() as held:
            await take_slot("query", held, blocking)
            return await _rows(client.query(*_statement(sql, params)), blocking)

    async def execute(self, sql: str, params: Sequence[object], blocking: bool) -> int:
        with ExitStack() as held:
            await take_slot("query", held, blocking)
            return await _count(client.execute(*_statement(sql, params)), blocking)

    def repeat(self, sql: str, params: Sequence[object], period_ms: int) -> ExitStack:
        held = ExitStack()
        held.enter_context(client.repeat(*_statement(sql, params), min(period_ms, 2**32 - 1)))
        return held

    async def begin(self, blocking: bool) -> "Transaction":
        held = ExitStack()
        await take_slot("transaction", held, blocking)
        return Transaction(held)


class Transaction:
    def __init__(self, held: ExitStack) -> None:
        self._held = held
        self._handle = held.enter_context(client.Transaction())
        self._running = asyncio.Lock()
        self._has_ended = False

    async def query(self, sql: str, params: Sequence[object], blocking: bool) -> list[_sql.Row]:
        with ExitStack() as held:
            return await _rows((await self._turn(held, blocking)).query(*_statement(sql, params)), blocking)

    async def execute(self, sql: str, params: Sequence[object], blocking: bool) -> int:
        with ExitStack() as held:
            return await _count((await self._turn(held, blocking)).execute(*_statement(sql, params)), blocking)

    async def end(self, commit: bool, blocking: bool) -> None:
        with self._held:
            try:
                with ExitStack() as held:
                    handle = await self._turn(held, blocking)
                    await _count(handle.commit() if commit else handle.rollback(), blocking)
            finally:
                self._has_ended = True

    async def _turn(self, held: ExitStack, blocking: bool) -> client.Transaction:
        """The server takes one statement at a time anyway, and those that wait here hold no handle."""
        if not blocking:
            await self._running.acquire()
            held.callback(self._running.release)
        if self._has_ended:
            raise _sql.Error("the transaction ended before this statement could run")
        return self._handle


def _statement(sql: str, params: Sequence[object]) -> tuple[str, list[client.Value]]:
    return _checks.text(sql, "a statement"), [_param(param) for param in params]


def _param(value: object) -> client.Value:
    encoded = _values.encode(value)
    if encoded is None:
        return client.Value_Null()
    if isinstance(encoded, list):
        return client.Value_Array([item and _SCALARS[item[0]](item[1]) for item in encoded])
    return client.Value_Scalar(_SCALARS[encoded[0]](encoded[1]))


async def _count(pending: client.Pending, blocking: bool) -> int:
    with pending:
        if not blocking:
            await wait(pending.subscribe(), blocking)
        return _outcome(pending).count


async def _rows(pending: client.Pending, blocking: bool) -> list[_sql.Row]:
    with pending:
        if not blocking:
            await wait(pending.subscribe(), blocking)
        decoders = [_values.DECODERS.get(name) for name in pending.column_types()]
        result = _outcome(pending)
    row = _sql.row_type(tuple(result.columns))
    try:
        return [row(map(_cell, cells, decoders)) for cells in result.rows]
    except (ArithmeticError, TypeError, ValueError) as error:
        raise _sql.Error(f"Python cannot hold a value of this result ({error}); cast it to text") from None


def _cell(cell: client.Value, decode: Callable[[Any], object] | None) -> object:
    if isinstance(cell, client.Value_Scalar):
        return decode(cell.value.value) if decode else cell.value.value
    if isinstance(cell, client.Value_Array):
        return [item and (decode(item.value) if decode else item.value) for item in cell.value]
    return None


def _outcome(pending: client.Pending) -> client.Rows:
    try:
        return pending.wait()
    except Err as failed:
        error = failed.value
    match error:
        case client.Error_Server(said):
            raise _sql.ServerError(said.sqlstate, said.message, said.detail, said.hint, said.constraint)
        case client.Error_Denied():
            raise _sql.Denied("Postgres is not granted; run with --postgres URL")
        case client.Error_Unavailable(why):
            raise _sql.Unavailable(why)
        case client.Error_TooLarge(why):
            raise _sql.TooLarge(why)
    raise _sql.Error(error.value)
