"""Python's values as the kinds that the host's Postgres interface has, and back."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from . import _checks

Scalar = tuple[str, Any]
"""A case of the interface's `scalar`, and what it holds."""

_EMPTY_ARRAY = "\f{}"
"""The form feed is space to an array, and keeps a JSON column from taking this for an empty object."""
_LEAST, _GREATEST = -(2**63), 2**63 - 1
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_INTERVAL = re.compile(r"(?:([+-]?\d+) days? ?)?(?:([+-]?)(\d+):(\d+):(\d+)(?:\.(\d+))?)?")


@dataclass(frozen=True)
class Json:
    """Passes any value as `jsonb`. A dict needs no such mark, but a list would be an array."""

    value: object


def encode(value: object) -> Scalar | list[Scalar | None] | None:
    if isinstance(value, list | tuple) and not value:
        return "text", _EMPTY_ARRAY
    if isinstance(value, list | tuple):
        return [None if item is None else _scalar(item) for item in value]
    return None if value is None else _scalar(value)


def _scalar(value: object) -> Scalar:
    match value:
        case str():
            return "text", _checks.text(value, "text")
        case bool():
            return "boolean", value
        case int():
            return ("integer", int(value)) if _LEAST <= value <= _GREATEST else ("numeric", str(int(value)))
        case float():
            return "float", float(value)
        case Decimal():
            return "numeric", str(value)
        case datetime():
            return "timestamp" if value.utcoffset() is None else "timestamptz", _microseconds(value)
        case date() | time():
            return "text", value.isoformat()
        case timedelta():
            return "text", f"{value.days} days {value.seconds:+}.{value.microseconds:06} seconds"
        case bytes() | bytearray() | memoryview():
            return "bytes", bytes(value)
        case UUID():
            return "uuid", str(value)
        case dict() | Json():
            return "json", json.dumps(value.value if isinstance(value, Json) else value, allow_nan=False)
        case list() | tuple():
            raise TypeError("an array has one dimension; for nested lists, use db.Json")
    raise TypeError(f"a parameter cannot be of type {type(value).__name__}; pass a str, a number or the like")


def _microseconds(value: datetime) -> int:
    on_the_clock = value.replace(tzinfo=None)
    if on_the_clock in (datetime.min, datetime.max):
        return _LEAST if on_the_clock == datetime.min else _GREATEST
    return (on_the_clock - _EPOCH - (value.utcoffset() or timedelta())) // _MICROSECOND


def _timestamp(microseconds: int) -> datetime:
    if microseconds in (_LEAST, _GREATEST):
        return datetime.min if microseconds == _LEAST else datetime.max
    return _EPOCH + timedelta(microseconds=microseconds)


def _date(text: str) -> date | str:
    """The infinities stay text, since `date.max` is in use as a real date."""
    return text if text.endswith("infinity") else date.fromisoformat(text)


def _interval(text: str) -> timedelta | str:
    """One with months has no fixed length, so it stays text."""
    if not (parts := _INTERVAL.fullmatch(text)):
        return text
    days, sign, hours, minutes, seconds, fraction = parts.groups("0")
    clock = timedelta(0, int(seconds), int(fraction.ljust(6, "0")), minutes=int(minutes), hours=int(hours))
    return timedelta(int(days)) + (-clock if sign == "-" else clock)


DECODERS: dict[str, Callable[[Any], object]] = {
    "date": _date,
    "interval": _interval,
    "json": json.loads,
    "jsonb": json.loads,
    "numeric": Decimal,
    "time": time.fromisoformat,
    "timestamp": _timestamp,
    "timestamptz": lambda microseconds: _timestamp(microseconds).replace(tzinfo=UTC),
    "timetz": time.fromisoformat,
    "uuid": UUID,
}
"""By the name of a column's type. What the host gives for any other is already native."""
