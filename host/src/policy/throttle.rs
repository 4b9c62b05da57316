//! How a loop's limit follows the load that it puts on its database.

use std::time::Duration;

use crate::event::EventKind;

/// What a loop may use in one window. An unset budget is never exceeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Budgets {
    pub db_time: Option<Duration>,
    pub connections: Option<u32>,
}

/// What a loop used in one window, over the whole fleet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub db_time: Duration,
    /// The mean of the samples, if any were taken.
    pub connections: Option<f64>,
}

/// Where a loop's limit stands.
#[derive(Clone, Copy, Debug)]
pub struct CurrentLimit {
    pub limit: u32,
    pub maximum: u32,
    /// Lanes configured on live hosts.
    pub lanes: u32,
}

/// A change of limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    pub strategy: Strategy,
    pub from: u32,
    pub to: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Soft,
    Hard,
    Recover,
}

impl Strategy {
    pub const ALL: [Self; 3] = [Self::Soft, Self::Hard, Self::Recover];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Soft => "soft",
            Self::Hard => "hard",
            Self::Recover => "recover",
        }
    }
}

impl Budgets {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }

    /// The one step at the end of a window, if the limit changes.
    pub fn step(&self, current: CurrentLimit, usage: Usage) -> Option<Change> {
        let over_time = self.db_time.is_some_and(|budget| usage.db_time > budget);
        let over_connections = match self.connections {
            None => Some(false),
            Some(budget) => usage.connections.map(|mean| mean > f64::from(budget)),
        };
        // Cutting a limit that is above the lanes would take windows to have any effect.
        let biting = u64::from(current.limit.min(current.lanes).max(1));
        let limit = u64::from(current.limit);
        let (strategy, to) = match (over_time, over_connections) {
            (true, Some(true)) => (Strategy::Hard, biting.div_ceil(2)),
            (true, _) => (Strategy::Soft, (biting * 4).div_ceil(5).min(biting - 1)),
            (false, Some(false)) => (Strategy::Recover, (limit * 11 / 10).max(limit + 1)),
            (false, _) => return None,
        };
        let to = to.min(current.maximum.into()).max(1) as u32;
        (to != current.limit).then_some(Change { strategy, from: current.limit, to })
    }

    /// At limit 1 there is nothing left to cut, so a loop that has spent its time must sit out the window.
    pub fn is_spent(&self, limit: u32, db_time: Duration) -> bool {
        limit == 1 && self.db_time.is_some_and(|budget| db_time >= budget)
    }
}

impl From<Change> for EventKind {
    fn from(Change { strategy, from, to }: Change) -> Self {
        match strategy {
            Strategy::Recover => Self::Recovered { from, to },
            cut => Self::Throttled { from, to, strategy: cut.as_str() },
        }
    }
}

/// A share of the fleet's capacity, rounded up. Shares are in millionths, so that 35% of 20 is exactly 7.
pub fn share_of(capacity: u32, millionths: u32) -> u32 {
    (u64::from(capacity) * u64::from(millionths)).div_ceil(1_000_000).clamp(1, u32::MAX.into()) as u32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop, prop_assert, prop_assert_eq, proptest};

    use super::*;

    const BUDGETS: Budgets = Budgets { db_time: Some(Duration::from_secs(10)), connections: Some(5) };

    fn after(limit: u32, seconds: u64, connections: Option<f64>) -> u32 {
        let usage = Usage { db_time: Duration::from_secs(seconds), connections };
        BUDGETS.step(CurrentLimit { limit, maximum: 1000, lanes: 1000 }, usage).map_or(limit, |change| change.to)
    }

    #[test]
    fn steps_match_the_documented_table() {
        assert_eq!([100, 10, 7, 5, 4, 1].map(|n| after(n, 11, Some(5.0))), [80, 8, 6, 4, 3, 1]);
        assert_eq!([100, 25, 7, 2].map(|n| after(n, 11, Some(5.25))), [50, 13, 4, 1]);
        assert_eq!([1, 10, 100, 990].map(|n| after(n, 10, Some(0.0))), [2, 11, 110, 1000]);
        assert_eq!([after(10, 11, None), after(10, 1, None), after(10, 1, Some(6.0))], [8, 10, 10]);
    }

    #[test]
    fn a_cut_starts_from_the_lanes_where_they_are_fewer() {
        let usage = Usage { db_time: Duration::MAX, connections: None };
        let change = BUDGETS.step(CurrentLimit { limit: 2160, maximum: 2160, lanes: 10 }, usage);
        assert_eq!(change, Some(Change { strategy: Strategy::Soft, from: 2160, to: 8 }));
    }

    #[test]
    fn shares_round_up() {
        assert_eq!([share_of(10_800, 200_000), share_of(20, 350_000), share_of(3, 150_000)], [2160, 7, 1]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_limit_stays_in_range_and_moves_the_right_way(
            a in 1..u32::MAX, b in 1..50u32, lanes in 1..100u32,
            seconds in 0..20u64, connections in prop::option::of(0.0..10.0f64),
        ) {
            let current = CurrentLimit { limit: a.min(b), maximum: a.max(b), lanes };
            if let Some(change) = BUDGETS.step(current, Usage { db_time: Duration::from_secs(seconds), connections }) {
                prop_assert!((1..=current.maximum).contains(&change.to));
                prop_assert_eq!(change.to < change.from, seconds > 10);
            }
        }

        #[test]
        fn a_quiet_loop_returns_to_its_maximum(maximum in 1..20_000u32) {
            let mut current = CurrentLimit { limit: 1, maximum, lanes: 1 };
            while let Some(change) = Budgets::default().step(current, Usage::default()) {
                current.limit = change.to;
            }
            prop_assert_eq!(current.limit, maximum);
        }
    }
}
