//! What lanes have done. Each writes only its own record, so watching a loop does not slow it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use super::iteration::Watch;
use crate::clock::Moment;
use crate::outcome::{Failure, Reason};

/// Upper bounds of the duration histogram.
pub const BUCKETS: [Duration; 10] = {
    let ms = Duration::from_millis;
    [ms(1), ms(5), ms(25), ms(100), ms(500), ms(2500), ms(10_000), ms(60_000), ms(300_000), ms(1_200_000)]
};
/// How many iterations a timeline shows.
pub const RECENT: usize = 40;

pub struct LaneRecord {
    pub watch: Arc<Watch>,
    pub history: Mutex<History>,
}

#[derive(Default)]
pub struct History {
    /// What the lane does while no iteration runs.
    pub activity: Activity,
    pub tally: Tally,
    pub recent: VecDeque<Past>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Ended,
    /// Between two iterations that follow at once.
    Busy,
    Waiting(Moment),
    Scheduled(Option<Timestamp>),
    Deferred,
    Paused,
}

#[derive(Clone, Copy, Debug)]
pub struct Past {
    pub end: Moment,
    pub seconds: f32,
    pub failure: Option<Reason>,
}

/// Counts over a lane's life, or summed over a loop's lanes.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub successes: u64,
    /// In the order of `Reason::ALL`.
    pub failures: [u64; Reason::ALL.len()],
    /// Iterations in each of [`BUCKETS`], and beyond the last.
    pub durations: [u64; BUCKETS.len() + 1],
    pub total_seconds: f64,
    pub last_success: Option<Moment>,
    pub failures_in_a_row: u32,
}

impl LaneRecord {
    pub fn new(watch: Watch) -> Self {
        Self { watch: Arc::new(watch), history: Mutex::default() }
    }

    pub fn set_activity(&self, activity: Activity) {
        self.history.lock().activity = activity;
    }

    #[inline]
    pub fn count(&self, failure: Option<Reason>, duration: Duration, end: Moment) {
        let mut history = self.history.lock();
        self.watch.started.set(Moment::ZERO);
        history.activity = Activity::Busy;
        let tally = &mut history.tally;
        match failure {
            None => {
                (tally.successes, tally.last_success, tally.failures_in_a_row) = (tally.successes + 1, Some(end), 0)
            }
            Some(reason) => {
                tally.failures[reason as usize] += 1;
                tally.failures_in_a_row = tally.failures_in_a_row.saturating_add(1);
            }
        }
        let seconds = duration.as_secs_f64();
        tally.durations[BUCKETS.iter().take_while(|bound| duration > **bound).count()] += 1;
        tally.total_seconds += seconds;
        if history.recent.len() == RECENT {
            history.recent.pop_front();
        }
        history.recent.push_back(Past { end, seconds: seconds as f32, failure });
    }
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.successes += other.successes;
        let counts = self.failures.iter_mut().zip(other.failures).chain(self.durations.iter_mut().zip(other.durations));
        counts.for_each(|(sum, count)| *sum += count);
        self.total_seconds += other.total_seconds;
        self.last_success = self.last_success.max(other.last_success);
        self.failures_in_a_row = self.failures_in_a_row.max(other.failures_in_a_row);
    }
}

/// The latest outcomes over all of a loop's lanes.
#[derive(Default)]
pub struct Last {
    latest_failed: AtomicBool,
    cut_off: AtomicBool,
    failure: Mutex<Option<Arc<PastFailure>>>,
}

#[derive(Debug, Serialize)]
pub struct PastFailure {
    pub at: Timestamp,
    pub iteration: u64,
    #[serde(flatten)]
    pub failure: Failure,
}

impl Last {
    #[inline]
    pub fn succeeded(&self) {
        // Reading first keeps healthy lanes from fighting over the cache line.
        if self.latest_failed() {
            self.latest_failed.store(false, Relaxed);
        }
    }

    pub fn failed(&self, iteration: u64, failure: &Failure) {
        *self.failure.lock() =
            Some(Arc::new(PastFailure { at: Timestamp::now(), iteration, failure: failure.clone() }));
        self.latest_failed.store(true, Relaxed);
        self.cut_off.fetch_or(failure.reason == Reason::Shutdown, Relaxed);
    }

    #[inline]
    pub fn latest_failed(&self) -> bool {
        self.latest_failed.load(Relaxed)
    }

    pub fn failure(&self) -> Option<Arc<PastFailure>> {
        self.failure.lock().clone()
    }

    /// Whether a drain has cut off an iteration since this was last asked.
    pub fn take_cut_off(&self) -> bool {
        self.cut_off.swap(false, Relaxed)
    }
}
