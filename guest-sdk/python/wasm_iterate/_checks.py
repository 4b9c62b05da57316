"""Checks on arguments. The bindings abort the whole instance on a value of the wrong type."""

import math
from datetime import timedelta

Duration = float | timedelta
"""Seconds, or a timedelta."""


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if not value.isascii():
        value.encode()  # A lone surrogate raises here.
    return value


def printable(value: str) -> str:
    """For the log, where a lone surrogate is better escaped than refused."""
    return value.encode(errors="backslashreplace").decode()


def number(value: object, what: str) -> float:
    if not isinstance(value, int | float):
        raise TypeError(f"{what} must be an int or a float, not {type(value).__name__}")
    return float(value)


def milliseconds(wait: Duration) -> int:
    """Rounds up, so that no wait is shorter than asked."""
    seconds = wait.total_seconds() if isinstance(wait, timedelta) else number(wait, "a wait in seconds")
    if not seconds >= 0:
        raise ValueError(f"a wait must be 0 or more, not {wait}")
    return math.ceil(round(min(seconds, 1e15) * 1000, 6))
