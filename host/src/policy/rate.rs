//! A cap on how many iterations start in any span of time.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::clock::{Moment, Now};

/// Starts within this part of a span are remembered as one group, which bounds the memory for any rate.
const GROUPS: u32 = 64;
const MAX_SPAN: Duration = Duration::from_hours(7 * 24);

/// At most so many starts in any span of this length: `100/1m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub(crate) count: u32,
    /// In whole milliseconds, as Redis counts.
    pub(crate) span: Duration,
}

impl Rate {
    /// `None` unless there is at least one start, in a span of 1 ms to 7 days.
    pub fn new(count: u32, span: Duration) -> Option<Self> {
        let is_possible = count > 0 && (Duration::from_millis(1)..=MAX_SPAN).contains(&span);
        is_possible.then(|| Self { count, span: Duration::from_millis(span.as_nanos().div_ceil(1_000_000) as u64) })
    }

    /// One that keeps to both.
    pub(crate) fn stricter(self, other: Self) -> Self {
        Self { count: self.count.min(other.count), span: self.span.max(other.span) }
    }
}

/// The starts of the last span, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RecentStarts {
    groups: VecDeque<Group>,
    /// Those of an earlier process, whose moments this one cannot name: when they cease to count, and how many.
    #[serde(skip)]
    inherited: Vec<(Moment, u64)>,
    #[serde(skip)]
    has_unsaved: bool,
}

/// When starts cease to count, and how many. It is part of the journal's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SavedStarts(Vec<(Timestamp, u64)>);

/// All of its starts count as if they were its last, which errs on the safe side.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Group {
    first: Moment,
    last: Moment,
    count: u64,
}

impl RecentStarts {
    pub fn inherit(&mut self, SavedStarts(saved): &SavedStarts, now: Now) {
        let left = |expires: &Timestamp| Duration::try_from(expires.duration_since(now.wall)).unwrap_or_default();
        self.inherited = saved.iter().map(|(expires, count)| (now.moment + left(expires), *count)).collect();
    }

    /// Adds starts that have been made by `now`, and forgets those that no longer count. Without a rate none is added,
    /// and the rest are kept for as long as one that comes back could count them.
    pub fn record(&mut self, now: Moment, count: u64, rate: Option<Rate>) {
        let (span, count) = rate.map_or((MAX_SPAN, 0), |rate| (rate.span, count));
        self.inherited.retain_mut(|(expires, _)| {
            // The span may have been shortened since, or the wall clock set back.
            *expires = (*expires).min(now + span);
            *expires > now
        });
        self.groups.retain(|group| group.last + span > now);
        self.has_unsaved |= count > 0;
        match self.groups.back_mut() {
            _ if count == 0 => {}
            Some(group) if now.since(group.first) * GROUPS < span => {
                *group = Group { last: now.max(group.last), count: group.count + count, ..*group };
            }
            _ => self.groups.push_back(Group { first: now, last: now, count }),
        }
    }

    pub fn count(&self) -> u64 {
        let inherited = self.inherited.iter().map(|(_, count)| *count);
        inherited.chain(self.groups.iter().map(|group| group.count)).fold(0, u64::saturating_add)
    }

    /// When the oldest ceases to count.
    pub fn next_expiry(&self, rate: Rate) -> Option<Moment> {
        self.expiries(rate).next().map(|(expires, _)| expires)
    }

    /// All of them, if there have been any since this was last asked.
    pub fn take_unsaved(&mut self, now: Now, rate: Rate) -> Option<SavedStarts> {
        std::mem::take(&mut self.has_unsaved).then(|| {
            SavedStarts(
                self.expiries(rate).filter_map(|(expires, count)| Some((now.wall_at(expires)?, count))).collect(),
            )
        })
    }

    fn expiries(&self, rate: Rate) -> impl Iterator<Item = (Moment, u64)> {
        self.inherited.iter().copied().chain(self.groups.iter().map(move |group| (group.last + rate.span, group.count)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_span_has_too_many_starts_and_little_is_wasted_through_restarts(
            count in 1..300u32,
            span in 64..5000u64,
            gaps in prop::collection::vec((0..40u64, prop::bool::weighted(0.01)), 2000),
        ) {
            let rate = Rate::new(count, Duration::from_millis(span)).unwrap();
            let (mut recent, mut starts, mut now) = (RecentStarts::default(), Vec::new(), 0);
            let (mut saved, mut process_start) = (SavedStarts::default(), 0);
            for (gap, restarts) in gaps {
                now += gap;
                process_start = if restarts { now } else { process_start };
                let moment = Moment::ZERO + Duration::from_millis(now - process_start);
                let clocks = Now { moment, wall: Timestamp::from_millisecond(now as i64).unwrap() };
                if restarts {
                    recent = RecentStarts::default();
                    recent.inherit(&saved, clocks);
                }
                let within = |span: u64| starts.iter().rev().take_while(|start| *start + span > now).count() as u32;
                recent.record(moment, 0, Some(rate));
                if recent.count() < count.into() {
                    prop_assert!(within(span) < count);
                    recent.record(moment, 1, Some(rate));
                    saved = recent.take_unsaved(clocks, rate).unwrap();
                    starts.push(now);
                } else {
                    prop_assert!(within(span + span / 64 + 1) >= count);
                }
                prop_assert!(recent.groups.len() <= GROUPS as usize + 2);
            }
        }
    }
}
