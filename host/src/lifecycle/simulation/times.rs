//! The invariants on scheduled times, which concern the whole fleet: each is finished once, or reported as missed.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::event::{EventKind, RunOutcome};
use crate::policy::catch_up::RunBook;

#[derive(Default)]
pub struct Times {
    /// Logged as finished, while that could be known to all.
    finished: BTreeSet<i64>,
    /// Finished by a handler, or reported as missed.
    accounted_for: BTreeSet<i64>,
    /// Times are owed from the first book that was stored, or the first since all were lost.
    owed_after: Option<i64>,
}

impl Times {
    pub fn stored(&mut self, book: &RunBook) {
        self.owed_after.get_or_insert(book.settled.as_second());
    }

    /// Nobody can know any longer what has been run.
    pub fn forget(&mut self) {
        self.finished.clear();
        self.owed_after = None;
    }

    pub fn handler_finished(&mut self, time: Timestamp) {
        self.accounted_for.extend(scheduled_second(time));
    }

    /// `period` is the seconds between two times of the schedule.
    pub fn emitted(&mut self, event: &EventKind, period: i64) {
        match *event {
            EventKind::RunStarted { scheduled_for, .. } if let Some(second) = scheduled_second(scheduled_for) => {
                assert!(!self.finished.contains(&second), "no scheduled time runs twice: {scheduled_for}");
            }
            EventKind::RunEnded { scheduled_for, outcome: RunOutcome::Success | RunOutcome::GaveUp } => {
                self.finished.extend(scheduled_second(scheduled_for));
            }
            EventKind::RunMissed { scheduled_for, count, .. } if let Some(newest) = scheduled_second(scheduled_for) => {
                self.accounted_for.extend((0..count as i64).map(|back| newest - back * period));
            }
            _ => {}
        }
    }

    /// A time up to `through` that is neither finished nor reported.
    pub fn first_unaccounted(&self, through: Timestamp, period: i64) -> Option<i64> {
        (self.owed_after? + 1..=through.as_second())
            .find(|second| second % period == 0 && !self.accounted_for.contains(second))
    }
}

/// The world never triggers a run on a whole second.
fn scheduled_second(time: Timestamp) -> Option<i64> {
    (time.subsec_nanosecond() == 0).then(|| time.as_second())
}
