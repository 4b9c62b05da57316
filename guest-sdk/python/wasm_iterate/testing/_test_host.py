"""The stand-in for the host."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta
from unittest import mock

from .. import _checks, _host
from .._context import Context
from .._http.messages import Request
from .._http.patches import patches
from .._outcome import Next, next_of
from ._database import Answer, ScriptedDatabase
from ._network import Response, ScriptedNetwork


class TestHost:
    """Set its attributes before an iteration, and look at them after."""

    __test__ = False  # It is no test, though pytest would think so from its name.

    def __init__(self) -> None:
        self.state: dict[str, bytes] = {}
        """What has been committed."""
        self.stop_requested = False
        self.time_left: timedelta | None = None
        self.scheduled_for: datetime | None = None
        self.touches = 0
        """How often the watchdog has been touched."""
        self.retry_after = timedelta()
        """The wait that the last iteration asked for, should it fail."""
        self.metrics: dict[str, float] = {}
        """Counters and gauges by name, each with its labels sorted: `jobs{outcome=ok}`."""
        self._database = ScriptedDatabase()
        self._network = ScriptedNetwork()
        self._iterations = self._failures = 0

    @property
    def statements(self) -> list[tuple[str, Sequence[object]]]:
        """Each statement so far with its parameters, `commit` and `rollback` too."""
        return self._database.statements

    @property
    def requests(self) -> list[Request]:
        """Each request so far."""
        return self._network.requests

    def on_query(self, answer: Answer) -> None:
        """Answers each statement with rows, as dicts, whose number is also its count. It may raise `db.ServerError`."""
        self._database.answer = answer

    def on_request(self, answer: Callable[[Request], Response]) -> None:
        """Answers each request of `urllib`, `requests` and `httpx`. It may raise an `OSError`, such as a timeout."""
        self._network.answer = answer

    def iterate(self, handler: Callable[[Context], object]) -> Next:
        """Runs one iteration of a plain or async handler. What that raises passes through."""
        self._iterations += 1
        self.retry_after = timedelta()
        context = Context(self._iterations, 0, self._failures)
        self._failures += 1
        store = _Store(self)
        with ExitStack() as undo:
            parts = _host.Host(_Supervisor(self), store, self._database, self._network)
            for patch in [(_host, "installed", parts), *patches()]:
                undo.enter_context(mock.patch.object(*patch))
            # A proxy that the developer's machine names would change where requests seem to go.
            undo.enter_context(mock.patch.dict("os.environ", no_proxy="*"))
            returned = handler(context)
            outcome = next_of(asyncio.run(returned) if inspect.iscoroutine(returned) else returned)
        self.state = store.staged
        self._failures = 0
        return outcome


class _Store:
    def __init__(self, host: TestHost) -> None:
        self._host = host
        self.staged = dict(host.state)

    def get(self, key: str) -> bytes | None:
        return self.staged.get(key)

    def keys(self, prefix: str, after: str | None, limit: int) -> list[str]:
        return sorted(key for key in self.staged if key.startswith(prefix) and (after is None or key > after))[:limit]

    def set(self, key: str, value: bytes) -> None:
        self.staged[key] = value

    def delete(self, key: str) -> None:
        self.staged.pop(key, None)

    def checkpoint(self) -> None:
        self._host.touches += 1
        self._host.state = dict(self.staged)


@dataclass
class _Supervisor:
    host: TestHost

    def touch_watchdog(self) -> None:
        self.host.touches += 1

    def stop_requested(self) -> bool:
        return self.host.stop_requested

    def time_left_ms(self) -> int | None:
        return None if self.host.time_left is None else _checks.milliseconds(self.host.time_left)

    def retry_after_ms(self, ms: int) -> None:
        self.host.retry_after = max(self.host.retry_after, timedelta(milliseconds=ms))

    def scheduled_for_ms(self) -> int | None:
        return None if self.host.scheduled_for is None else round(self.host.scheduled_for.timestamp() * 1000)

    def counter_add(self, name: str, labels: _host.Labels, amount: float) -> None:
        self.gauge_set(name, labels, self.host.metrics.get(_series(name, labels), 0) + amount)

    def gauge_set(self, name: str, labels: _host.Labels, value: float) -> None:
        self.host.metrics[_series(name, labels)] = value


def _series(name: str, labels: _host.Labels) -> str:
    return name + "{" + ",".join(f"{label}={value}" for label, value in sorted(labels)) + "}" if labels else name
