"""What a handler returns or raises."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from . import _checks


@dataclass(frozen=True, slots=True)
class Next:
    """When the lane should call again after a success. Returning nothing means `Next.WAIT`."""

    kind: Literal["wait", "now", "after", "done"]
    milliseconds: int = 0

    WAIT: ClassVar["Next"]
    """After `wait-time`, or at the next scheduled time."""
    NOW: ClassVar["Next"]
    """At once: there is more work."""
    DONE: ClassVar["Next"]
    """Never: this lane's work is finished."""

    def __post_init__(self) -> None:
        is_wait = isinstance(self.milliseconds, int) and 0 <= self.milliseconds < 2**64
        if self.kind not in ("wait", "now", "after", "done") or not is_wait:
            raise TypeError("use Next.WAIT, Next.NOW, Next.DONE or Next.after(seconds)")

    @staticmethod
    def after(wait: _checks.Duration) -> "Next":
        """After this many seconds."""
        return Next("after", _checks.milliseconds(wait))


Next.WAIT, Next.NOW, Next.DONE = Next("wait"), Next("now"), Next("done")


class Retry(Exception):
    """Fails the iteration as any exception does, but with no traceback in the log."""


class Fatal(Exception):
    """Trying again cannot help; the loop gives up now."""


def next_of(returned: object) -> Next:
    if returned is None:
        return Next.WAIT
    if not isinstance(returned, Next):
        raise TypeError(f"run must return None, Next.NOW, Next.DONE or Next.after(seconds), not {returned!r:.80}")
    return returned
