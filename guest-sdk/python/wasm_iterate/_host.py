"""What the SDK needs of a host. `_runtime` gives the real one, and `testing` a stand-in.

A call that may wait is a coroutine. With `blocking` it never suspends, so that plain and async handlers share its code.
"""

from collections.abc import Coroutine, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from ._http.messages import IncomingResponse, Request
from ._sql import Row

T = TypeVar("T")
Labels = list[tuple[str, str]]


class Supervisor(Protocol):
    def touch_watchdog(self) -> None: ...
    def stop_requested(self) -> bool: ...
    def time_left_ms(self) -> int | None: ...
    def retry_after_ms(self, ms: int) -> None: ...
    def scheduled_for_ms(self) -> int | None: ...
    def counter_add(self, name: str, labels: Labels, amount: float) -> None: ...
    def gauge_set(self, name: str, labels: Labels, value: float) -> None: ...


class Store(Protocol):
    def get(self, key: str) -> bytes | None: ...
    def keys(self, prefix: str, after: str | None, limit: int) -> list[str]: ...
    def set(self, key: str, value: bytes) -> None: ...
    def delete(self, key: str) -> None: ...
    def checkpoint(self) -> None: ...


class Statements(Protocol):
    async def query(self, sql: str, params: Sequence[object], blocking: bool) -> list[Row]: ...
    async def execute(self, sql: str, params: Sequence[object], blocking: bool) -> int: ...


class OpenTransaction(Statements, Protocol):
    async def end(self, commit: bool, blocking: bool) -> None: ...


class Database(Statements, Protocol):
    async def begin(self, blocking: bool) -> OpenTransaction: ...
    def repeat(self, sql: str, params: Sequence[object], period_ms: int) -> ExitStack: ...


class Network(Protocol):
    async def send(self, request: Request, blocking: bool) -> IncomingResponse: ...


@dataclass(slots=True)
class Host:
    supervisor: Supervisor
    store: Store
    database: Database
    network: Network


installed: Host | None = None


def current() -> Host:
    if installed is None:
        raise RuntimeError("there is no host here; in a test, call the handler with TestHost.iterate")
    return installed


def finish(call: Coroutine[Any, Any, T]) -> T:
    """The result of a call that was made with `blocking`."""
    try:
        call.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call was suspended")
