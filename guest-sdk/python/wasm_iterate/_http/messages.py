"""Requests and responses, as they pass between a library and the host."""

import json
from dataclasses import dataclass
from typing import Any, Protocol

Headers = list[tuple[str, str]]
"""Each character is a byte, as in Latin-1."""


@dataclass
class Request:
    method: str
    scheme: str
    authority: str
    target: str
    """The path and the query."""
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes
    connect_timeout: float | None = None
    read_timeout: float | None = None

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"

    def json(self) -> Any:
        return json.loads(self.body)


class IncomingResponse(Protocol):
    status: int
    headers: Headers

    async def read(self, blocking: bool) -> bytes:
        """The next part of the body, or nothing at its end. A failure is an `OSError`."""

    def close(self) -> None: ...


class ConnectTimeout(TimeoutError):
    """No connection was made in time."""


class ConnectFailed(ConnectionError):
    """No connection was made, so nothing was sent."""


def merged(headers: Headers) -> dict[str, str]:
    by_name: dict[str, str] = {}
    for name, value in headers:
        name = name.lower()
        separator = "; " if name == "cookie" else ", "
        by_name[name] = by_name[name] + separator + value if name in by_name else value
    return by_name
