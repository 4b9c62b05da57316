"""What a handler is given."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from . import _checks
from ._host import current


@dataclass(slots=True)
class Context:
    """Which call this is, and the handler's line to the supervisor."""

    iteration: int
    """Counts from 1 across all lanes of this loop in this process."""
    lane: int
    """Which of the loop's parallel lanes is calling, from 0."""
    consecutive_failures: int
    """How many iterations in a row have failed on this lane."""

    def touch_watchdog(self) -> None:
        """Reports progress, which restarts the watchdog's countdown."""
        current().supervisor.touch_watchdog()

    def stop_requested(self) -> bool:
        """True once the host wants this iteration to finish early."""
        return current().supervisor.stop_requested()

    def time_left(self) -> timedelta | None:
        """The time until the hard deadline or the end of a drain, if there is one."""
        ms = current().supervisor.time_left_ms()
        return None if ms is None else timedelta(milliseconds=ms)

    def scheduled_for(self) -> datetime | None:
        """The time that this run is for, in UTC. It stays the same when the run is late, retried or resumed."""
        ms = current().supervisor.scheduled_for_ms()
        return None if ms is None else datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=ms)

    def retry_after(self, wait: _checks.Duration) -> None:
        """Should this iteration fail, waits at least this many seconds before the next."""
        current().supervisor.retry_after_ms(_checks.milliseconds(wait))
