"""Statements, answered by a test."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Self

from .. import _checks, _values
from .._sql import Denied, Row, row_type

Answer = Callable[[str, Sequence[object]], Iterable[Mapping[str, object]] | None]


class ScriptedDatabase:
    def __init__(self) -> None:
        self.answer: Answer | None = None
        self.statements: list[tuple[str, Sequence[object]]] = []

    async def query(self, sql: str, params: Sequence[object], blocking: bool) -> list[Row]:
        _checks.text(sql, "a statement")
        for param in params:
            _values.encode(param)
        if self.answer is None:
            raise Denied("there is no database; give TestHost.on_query a function that answers")
        self.statements.append((sql, params))
        return [row_type(tuple(row))(row.values()) for row in self.answer(sql, params) or []]

    async def execute(self, sql: str, params: Sequence[object], blocking: bool) -> int:
        return len(await self.query(sql, params, blocking))

    def repeat(self, sql: str, params: Sequence[object], period_ms: int) -> ExitStack:
        """No period passes in a test."""
        return ExitStack()

    async def begin(self, blocking: bool) -> Self:
        return self

    async def end(self, commit: bool, blocking: bool) -> None:
        await self.query("commit" if commit else "rollback", (), blocking)
