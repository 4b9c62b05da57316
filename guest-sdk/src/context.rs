//! What a handler is given.

use std::time::{Duration, SystemTime};

use crate::sys::{host, schedule};

/// Which call this is, and the handler's line to the supervisor.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Context {
    /// Counts from 1 across all lanes of this loop in this process.
    pub iteration: u64,
    /// Which of the loop's parallel lanes is calling, from 0.
    pub lane: u32,
    /// How many iterations in a row have failed on this lane.
    pub consecutive_failures: u32,
}

impl Context {
    /// Reports progress, which restarts the watchdog's countdown. It is cheap enough to call for every item.
    pub fn touch_watchdog(&self) {
        host::touch_watchdog();
    }

    /// True once the host wants this iteration to finish early.
    pub fn stop_requested(&self) -> bool {
        host::stop_requested()
    }

    /// The time until the hard deadline or the end of a drain, if there is one.
    pub fn time_left(&self) -> Option<Duration> {
        host::time_left_ms().map(Duration::from_millis)
    }

    /// The time that this run is for, in a loop with a schedule. It stays the same when the run is late, retried or
    /// resumed, so a job should work out its period from this, and not from the clock.
    pub fn scheduled_for(&self) -> Option<SystemTime> {
        let ms = schedule::scheduled_for_ms()?;
        let span = Duration::from_millis(ms.unsigned_abs());
        if ms < 0 { SystemTime::UNIX_EPOCH.checked_sub(span) } else { SystemTime::UNIX_EPOCH.checked_add(span) }
    }

    /// Should this iteration fail, waits at least this long before the next.
    pub fn retry_after(&self, wait: Duration) {
        host::retry_after_ms(milliseconds(wait));
    }
}

/// Rounds up, so that no wait is shorter than asked.
pub(crate) fn milliseconds(wait: Duration) -> u64 {
    wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
