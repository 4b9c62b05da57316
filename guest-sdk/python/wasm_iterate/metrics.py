"""Counters and gauges, which the host serves as `wasm_iterate_plugin_NAME`.

A loop may have 500 series, so keep ids and other unbounded values out of labels.
"""

from . import _checks
from ._host import Labels, current


def count(name: str, amount: float = 1, /, **labels: object) -> None:
    """Adds to a counter, whose name gets the suffix `_total`."""
    current().supervisor.counter_add(_checks.text(name, "a name"), _pairs(labels), _checks.number(amount, "an amount"))


def gauge(name: str, value: float, /, **labels: object) -> None:
    """Sets a gauge."""
    current().supervisor.gauge_set(_checks.text(name, "a name"), _pairs(labels), _checks.number(value, "a value"))


def _pairs(labels: dict[str, object]) -> Labels:
    return [(_checks.printable(name), _checks.printable(str(value))) for name, value in labels.items()]
