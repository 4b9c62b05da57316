//! A cap on how many iterations start in any span of time.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;

/// Starts within this part of a span are remembered as one group, which bounds the memory for any rate.
const GROUPS: u32 = 64;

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
        let is_possible = count > 0 && (Duration::from_millis(1)..=Duration::from_hours(7 * 24)).contains(&span);
        is_possible.then(|| Self { count, span: Duration::from_millis(span.as_nanos().div_ceil(1_000_000) as u64) })
    }

    /// One that keeps to both.
    pub(crate) fn stricter(self, other: Self) -> Self {
        Self { count: self.count.min(other.count), span: self.span.max(other.span) }
    }
}

/// The starts of the last span, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecentStarts(VecDeque<Group>);

/// All of its starts count as if they were its last, which errs on the safe side.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Group {
    first: Moment,
    last: Moment,
    count: u64,
}

impl RecentStarts {
    /// Adds starts that have been made by `now`, and forgets those that no longer count.
    pub fn record(&mut self, now: Moment, count: u64, rate: Option<Rate>) {
        let Some(Rate { span, .. }) = rate else { return self.0.clear() };
        self.0.retain(|group| group.last + span > now);
        match self.0.back_mut() {
            _ if count == 0 => {}
            Some(group) if now.since(group.first) * GROUPS < span => {
                *group = Group { last: now.max(group.last), count: group.count + count, ..*group };
            }
            _ => self.0.push_back(Group { first: now, last: now, count }),
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|group| group.count).sum()
    }

    /// When the oldest ceases to count.
    pub fn next_expiry(&self, rate: Rate) -> Option<Moment> {
        self.0.front().map(|group| group.last + rate.span)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_span_has_too_many_starts_and_little_is_wasted(
            count in 1..300u32,
            span in 64..5000u64,
            gaps in prop::collection::vec(0..40u64, 2000),
        ) {
            let rate = Rate::new(count, Duration::from_millis(span)).unwrap();
            let (mut recent, mut starts, mut now) = (RecentStarts::default(), Vec::new(), 0);
            for gap in gaps {
                now += gap;
                let moment = Moment::ZERO + Duration::from_millis(now);
                let within = |span: u64| starts.iter().rev().take_while(|start| *start + span > now).count() as u32;
                recent.record(moment, 0, Some(rate));
                if recent.count() < count.into() {
                    prop_assert!(within(span) < count);
                    recent.record(moment, 1, Some(rate));
                    starts.push(now);
                } else {
                    prop_assert!(within(span + span / 64 + 1) >= count);
                }
                prop_assert!(recent.0.len() <= GROUPS as usize + 2);
            }
        }
    }
}
