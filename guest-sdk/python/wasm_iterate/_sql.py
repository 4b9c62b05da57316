"""The rows and errors of statements."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, ClassVar, SupportsIndex


class Error(Exception):
    """A statement failed."""

    sqlstate: str | None = None
    """The server's code, such as `23505` for a unique violation, if it was the server that refused."""


class ServerError(Error):
    """The server refused the statement."""

    sqlstate: str

    def __init__(
        self,
        sqlstate: str,
        message: str,
        detail: str | None = None,
        hint: str | None = None,
        constraint: str | None = None,
    ) -> None:
        super().__init__(sqlstate, message)
        self.sqlstate = sqlstate
        self.message = message
        self.detail = detail
        self.hint = hint
        self.constraint = constraint

    def __str__(self) -> str:
        return f"{self.message} (SQLSTATE {self.sqlstate})"


class Denied(Error):
    """The loop has no `postgres` setting."""


class Unavailable(Error):
    """The server cannot be reached, or the connection broke. The statement may still have taken effect."""


class TooLarge(Error):
    """The result is past the host's cap. The statement may still have taken effect."""


class Row(tuple[Any, ...]):
    """A tuple that can also be read by the names of its columns, and given to `dict`."""

    __slots__ = ()
    _positions: ClassVar[dict[str, int]] = {}

    def __getitem__(self, key: "str | SupportsIndex | slice") -> Any:
        return super().__getitem__(self._positions[key] if isinstance(key, str) else key)

    def keys(self) -> Iterable[str]:
        return self._positions.keys()


@lru_cache(maxsize=256)
def row_type(columns: tuple[str, ...]) -> type[Row]:
    positions = {name: columns.index(name) for name in columns}
    return type("Row", (Row,), {"__slots__": (), "_positions": positions})
