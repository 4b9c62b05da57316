"""Gives what `logging` would write to a standard stream to the host's log, with its level and its `extra` fields."""

import logging
import sys
from typing import Any

from wit_world.imports import telemetry

from .._checks import printable

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "asctime", "message"}
_LEVELS = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR"]
_PLAIN = logging.Formatter()


def install() -> None:
    """The root logger gets no handler, so that `basicConfig` still has its effect."""
    write_to_stream = logging.StreamHandler.emit

    def emit(handler: "logging.StreamHandler[Any]", record: logging.LogRecord) -> None:
        if handler.stream not in (sys.__stdout__, sys.__stderr__):
            return write_to_stream(handler, record)
        try:
            _log(handler.formatter or _PLAIN, record)
        except Exception:
            handler.handleError(record)

    stream_handler: Any = logging.StreamHandler
    stream_handler.emit = emit
    logging.lastResort = logging.StreamHandler()
    logging.root.setLevel(logging.INFO)
    # At the level above, it would log every URL, with any token in its query.
    logging.getLogger("httpx").setLevel(logging.WARNING)


def _log(formatter: logging.Formatter, record: logging.LogRecord) -> None:
    # The default format only repeats the level.
    message = (_PLAIN if formatter._fmt == logging.BASIC_FORMAT else formatter).format(record)
    fields = {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
    if record.name != logging.root.name:
        fields["logger"] = record.name
    level = telemetry.Level[_LEVELS[min(max(record.levelno // 10, 0), len(_LEVELS) - 1)]]
    pairs = [(printable(str(name)), printable(str(value))) for name, value in fields.items()]
    telemetry.log(level, printable(message), pairs)
