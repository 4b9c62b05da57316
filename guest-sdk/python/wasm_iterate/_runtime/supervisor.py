"""The host's calls that never wait for the network: the supervisor, metrics and state."""

from collections.abc import Callable
from typing import Any, TypeVar

from componentize_py_types import Err
from wit_world.imports import host, schedule, telemetry
from wit_world.imports import state as wit

from .. import state

T = TypeVar("T")


class Supervisor:
    touch_watchdog = staticmethod(host.touch_watchdog)
    stop_requested = staticmethod(host.stop_requested)
    time_left_ms = staticmethod(host.time_left_ms)
    retry_after_ms = staticmethod(host.retry_after_ms)
    scheduled_for_ms = staticmethod(schedule.scheduled_for_ms)
    counter_add = staticmethod(telemetry.counter_add)
    gauge_set = staticmethod(telemetry.gauge_set)


class Store:
    def get(self, key: str) -> bytes | None:
        return _call(wit.get, key)

    def keys(self, prefix: str, after: str | None, limit: int) -> list[str]:
        return _call(wit.keys, prefix, after, limit)

    def set(self, key: str, value: bytes) -> None:
        _call(wit.set, key, value)

    def delete(self, key: str) -> None:
        _call(wit.delete, key)

    def checkpoint(self) -> None:
        _call(wit.checkpoint)


def _call(function: Callable[..., T], *args: Any) -> T:
    try:
        return function(*args)
    except Err as failed:
        error = failed.value
    match error:
        case wit.Error_Conflict():
            raise state.Conflict("another lane or host changed state that this iteration read")
        case wit.Error_TooLarge(why):
            raise state.TooLarge(why)
        case wit.Error_Unavailable(why):
            raise state.Unavailable(why)
    raise state.Error(error.value)
