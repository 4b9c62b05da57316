"""Durable state, private to the loop and shared by its lanes.

Writes take effect together when the iteration succeeds or calls `checkpoint`. If another lane or host has meanwhile
changed a key that it read, the iteration fails and is run again.
"""

import json
from collections.abc import Iterator
from typing import Any

from . import _checks
from ._host import current

_KEYS_IN_A_PAGE = 1000


class Error(Exception):
    """A call on the state failed."""


class TooLarge(Error):
    """A key, a value or the pending writes exceed a limit."""


class Conflict(Error):
    """Another lane or host changed a key that this iteration read."""


class Unavailable(Error):
    """The store cannot be reached or written. A commit may still have happened."""


def get(key: str) -> bytes | None:
    """Reads a key, seeing this iteration's own pending writes."""
    return current().store.get(_checks.text(key, "a key"))


def get_text(key: str) -> str | None:
    """Reads a key that holds UTF-8."""
    value = get(key)
    return None if value is None else value.decode()


def get_json(key: str, default: Any = None) -> Any:
    """Reads a key that holds JSON."""
    value = get(key)
    try:
        return default if value is None else json.loads(value)
    except ValueError as error:
        raise Error(f"the state key {key!r} does not hold JSON: {error}") from None


def keys(prefix: str = "", *, after: str | None = None) -> Iterator[str]:
    """The keys that start with `prefix` and sort after `after`, in order."""
    prefix, after = _checks.text(prefix, "a prefix"), None if after is None else _checks.text(after, "after")
    while page := current().store.keys(prefix, after, _KEYS_IN_A_PAGE):
        yield from page
        after = page[-1]


def set(key: str, value: str | bytes | bytearray | memoryview) -> None:
    """Stages a write. Text is stored as UTF-8."""
    if not isinstance(value, str | bytes | bytearray | memoryview):
        raise TypeError(f"a value must be str or bytes, not {type(value).__name__}; for that, use state.set_json")
    current().store.set(_checks.text(key, "a key"), value.encode() if isinstance(value, str) else bytes(value))


def set_json(key: str, value: object) -> None:
    """Stages a write of JSON."""
    set(key, json.dumps(value, allow_nan=False, separators=(",", ":")))


def delete(key: str) -> None:
    """Stages a removal."""
    current().store.delete(_checks.text(key, "a key"))


def checkpoint() -> None:
    """Commits the pending writes now, and touches the watchdog."""
    current().store.checkpoint()
