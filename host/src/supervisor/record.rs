//! What lanes have done. Each writes only its own record, so watching a loop does not slow it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::IterationClock;
use crate::clock::Moment;
use crate::outcome::Reason;

/// Upper bounds of the duration histogram.
pub const BUCKETS: [Duration; 10] = {
    let ms = Duration::from_millis;
    [ms(1), ms(5), ms(25), ms(100), ms(500), ms(2500), ms(10_000), ms(60_000), ms(300_000), ms(1_200_000)]
};
/// How many iterations a timeline shows.
pub const RECENT: usize = 40;

pub struct LaneRecord {
    pub clock: Arc<IterationClock>,
    pub history: Mutex<History>,
}

#[derive(Default)]
pub struct History {
    pub tally: Tally,
    pub recent: VecDeque<PastIteration>,
}

#[derive(Clone, Copy, Debug)]
pub struct PastIteration {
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
}

impl LaneRecord {
    pub fn new(clock: IterationClock) -> Self {
        Self { clock: Arc::new(clock), history: Mutex::default() }
    }

    #[inline]
    pub fn count(&self, failure: Option<Reason>, duration: Duration, end: Moment) {
        let mut history = self.history.lock();
        self.clock.started.set(Moment::ZERO);
        let tally = &mut history.tally;
        match failure {
            None => {
                tally.successes += 1;
                tally.last_success = Some(end);
            }
            Some(reason) => tally.failures[reason as usize] += 1,
        }
        let seconds = duration.as_secs_f64();
        tally.durations[BUCKETS.iter().take_while(|bound| duration > **bound).count()] += 1;
        tally.total_seconds += seconds;
        if history.recent.len() == RECENT {
            history.recent.pop_front();
        } else {
            history.recent.reserve_exact(1);
        }
        history.recent.push_back(PastIteration { end, seconds: seconds as f32, failure });
    }
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.successes += other.successes;
        let counts = self.failures.iter_mut().zip(other.failures).chain(self.durations.iter_mut().zip(other.durations));
        counts.for_each(|(sum, count)| *sum += count);
        self.total_seconds += other.total_seconds;
        self.last_success = self.last_success.max(other.last_success);
    }
}
