//! The supervisor as a running iteration sees it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::IterationClock;
use crate::fleet::DatabaseLoad;

/// One call of a handler: which it is, and its line to the supervisor.
#[derive(Clone)]
pub struct Iteration {
    pub(crate) clock: Arc<IterationClock>,
    pub(super) number: u64,
    pub(super) consecutive_failures: u32,
}

impl Iteration {
    /// Counts from 1 across all lanes of this loop in this process.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Which of the loop's lanes is calling, from 0.
    pub fn lane(&self) -> u32 {
        self.clock.lane
    }

    /// How many iterations in a row have failed on this lane.
    pub fn consecutive_failures(&self) -> u32 {
        self.consecutive_failures
    }

    /// The time that its run is for, in a loop with a schedule.
    pub fn scheduled_for(&self) -> Option<Timestamp> {
        self.clock.scheduled_for()
    }

    /// Reports progress, which restarts the watchdog's countdown.
    pub fn touch_watchdog(&self) {
        if self.is_current() {
            self.clock.touch();
        }
    }

    /// True once the host wants this iteration to finish early.
    pub fn stop_requested(&self) -> bool {
        self.clock.stop_requested()
    }

    /// The time until the hard deadline or the end of a drain, if there is one.
    pub fn time_left(&self) -> Option<Duration> {
        self.clock.time_left()
    }

    /// Should this iteration fail, waits at least this long before the next.
    pub fn retry_after(&self, wait: Duration) {
        if self.is_current() {
            self.clock.retry_after(wait);
        }
    }

    /// Where to report the loop's use of its database, for throttling.
    pub fn database(&self) -> &DatabaseLoad {
        self.clock.database()
    }

    /// A clone may outlive its iteration in a spawned task, and must not speak for a later one.
    fn is_current(&self) -> bool {
        self.clock.iteration() == self.number
    }
}

impl fmt::Debug for Iteration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Iteration").field("number", &self.number).field("lane", &self.lane()).finish_non_exhaustive()
    }
}
