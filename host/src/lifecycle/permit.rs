//! Leave to run an iteration, and the one case in which a lane may run the next without asking.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;

use super::versions::Version;
use crate::outcome::Next;

#[derive(Clone, Debug)]
pub struct Permit<V> {
    /// The code and the settings, which always go together.
    pub version: V,
    pub lane: u32,
    pub number: u64,
    pub consecutive_failures: u32,
    /// The time that its run is for, in a loop with a schedule.
    pub scheduled_for: Option<Timestamp>,
    pub has_slot: bool,
    pub(super) deployment: u64,
    /// While the machine is at this revision, it would do nothing with a success but issue this permit again.
    pub(super) repeats_at: Option<u64>,
}

impl<V: Version> Permit<V> {
    /// Whether a success that returned `next` needs no report, because another iteration follows at once.
    #[inline]
    pub fn may_repeat(&self, next: Next, revision: u64) -> bool {
        self.repeats_at == Some(revision)
            && match next {
                Next::Now => true,
                Next::Wait => self.version.settings().wait_time.is_zero(),
                Next::After(wait) => wait.is_zero(),
                Next::Done => false,
            }
    }
}

/// Numbers a loop's iterations. It is all that the machine shares with lanes, which number their own repeats.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct IterationCounter(AtomicU64);

impl IterationCounter {
    /// The number of a new iteration, unless `most` have been started. 0 is endless.
    #[inline]
    pub fn next(&self, most: u64) -> Option<u64> {
        let number = self.0.fetch_add(1, Relaxed) + 1;
        if most > 0 && number > most {
            self.0.fetch_sub(1, Relaxed);
            return None;
        }
        Some(number)
    }

    pub fn started(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
