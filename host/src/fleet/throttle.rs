//! A loop's place in the fleet, as status shows it.

use serde::Serialize;

use super::exchange::Obstacle;
use crate::clock::Moment;
use crate::config::FleetServer;

/// Where a loop's limit stands.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Throttle {
    /// How many iterations may run at once over the fleet.
    pub limit: u32,
    /// The limit when the loop is not throttled.
    pub maximum: u32,
    /// Why nothing is granted here for now, apart from the limit.
    pub held_back: Option<Hold>,
    /// The other host that runs this singleton, or that has the current run.
    pub holder: Option<String>,
    /// Since when the fleet's server has been away.
    #[serde(skip)]
    pub(crate) away_since: Option<Moment>,
    /// The latest changes of the limit, by any host: when, from what and to what.
    #[serde(skip)]
    pub(crate) changes: Vec<(Moment, u32, u32)>,
    /// Steps that this host made, in the order of `Strategy::ALL`.
    #[serde(skip)]
    pub(crate) steps: [u64; 3],
}

/// Why a host is granted nothing for now, apart from the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Hold {
    /// Another host runs this singleton.
    StandingBy,
    /// The limit is 1, and `db-time-budget` is spent until the next window.
    BudgetSpent,
    /// As many iterations have started lately as `rate` allows.
    RateReached,
    /// Redis cannot be reached.
    RedisAway,
    /// Redis is new to the loop, so slots from before may be in use for one more lease.
    RedisNew,
    /// The fleet's Postgres cannot be reached.
    PostgresAway,
    /// It has crashed or failed over, so slots from before may be in use for one more lease.
    PostgresNew,
}

impl Hold {
    pub(crate) fn is_outage(self) -> bool {
        matches!(self, Self::RedisAway | Self::PostgresAway)
    }

    pub(super) fn away(server: Option<FleetServer>) -> Self {
        if server == Some(FleetServer::Postgres) { Self::PostgresAway } else { Self::RedisAway }
    }

    pub(super) fn of(obstacle: Obstacle, server: Option<FleetServer>) -> Self {
        match obstacle {
            Obstacle::NotOpen if server == Some(FleetServer::Postgres) => Self::PostgresNew,
            Obstacle::NotOpen => Self::RedisNew,
            Obstacle::StandingBy => Self::StandingBy,
            Obstacle::BudgetSpent => Self::BudgetSpent,
            Obstacle::RateReached => Self::RateReached,
        }
    }
}
