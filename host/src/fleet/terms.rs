//! What a host asks of the fleet for one loop.

use std::time::Duration;

use crate::config::{HostSettings, LoopSettings};
use crate::policy::rate::Rate;
use crate::policy::throttle::Budgets;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Terms {
    pub lanes: u32,
    /// Without one, the maximum is the lanes of all live hosts.
    pub maximum: Option<u32>,
    pub budgets: Budgets,
    pub window: Duration,
    pub singleton: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
}

impl Terms {
    /// `None` for a loop that has nothing to share, and so takes no slots.
    pub fn of(settings: &LoopSettings, host: &HostSettings) -> Option<Self> {
        let terms = Self {
            lanes: settings.lanes(),
            maximum: settings.maximum(host.fleet_capacity),
            budgets: settings.budgets(),
            window: host.throttle_window,
            singleton: settings.singleton,
            rate: settings.rate,
        };
        let takes_turns = host.fleet_server().is_some() && (settings.singleton || settings.schedule.is_some());
        (terms.maximum.is_some() || terms.budgets.any() || terms.rate.is_some() || takes_turns).then_some(terms)
    }

    /// The terms of two hosts together. Where they disagree, the stricter holds.
    pub fn combined(self, other: Self) -> Self {
        fn least<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).min()
        }
        Self {
            lanes: self.lanes.saturating_add(other.lanes),
            maximum: least(self.maximum, other.maximum),
            budgets: Budgets {
                db_time: least(self.budgets.db_time, other.budgets.db_time),
                connections: least(self.budgets.connections, other.budgets.connections),
            },
            window: self.window.max(other.window),
            singleton: self.singleton || other.singleton,
            rate: self.rate.into_iter().chain(other.rate).reduce(Rate::stricter),
        }
    }

    /// The limit while the loop is not throttled.
    pub fn highest_limit(&self) -> u32 {
        self.maximum.unwrap_or(self.lanes)
    }
}
