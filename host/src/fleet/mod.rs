//! Limits, singletons, scheduled runs and pauses, shared by one process or by many hosts.
//!
//! The rules for one loop are in its [`Ledger`]. Each host keeps a [`Membership`] for the loop, and the two exchange
//! a [`Report`] and a [`Reply`]. Both are pure; a [`Fleet`] says where the ledger is kept.

mod exchange;
mod ledger;
mod load;
mod local;
mod membership;
#[cfg(feature = "plugins")]
pub mod postgres;
#[cfg(feature = "redis")]
pub mod redis;
mod run_lock;
mod terms;
mod throttle;

use std::collections::BTreeSet;

use async_trait::async_trait;
use tokio::sync::watch;

pub use self::exchange::{Answer, MemberId, Report};
pub use self::ledger::Ledger;
pub use self::load::{DatabaseLoad, QueryTimer, Totals};
pub use self::local::LocalFleet;
pub use self::membership::Membership;
pub use self::run_lock::StoredBook;
pub use self::terms::Terms;
pub use self::throttle::{Hold, Throttle};

/// The hosts that share limits.
#[async_trait]
pub trait Fleet: Send + Sync {
    /// The way to a loop's ledger. It is `None` in a fleet of one process, where each loop keeps its own.
    fn ledger(&self, loop_name: &str, member: MemberId) -> Option<Box<dyn SharedLedger>>;

    /// The names of the paused loops. Those that the journal has `remembered` count where the fleet knows no better.
    async fn pauses(&self, remembered: BTreeSet<String>) -> watch::Receiver<BTreeSet<String>>;

    async fn set_paused(&self, names: &[String], paused: bool) -> anyhow::Result<()>;

    /// False once an attempt to reach its server has failed, until one succeeds.
    fn is_reachable(&self) -> bool {
        true
    }
}

/// One member's way to a ledger that is kept on a server.
#[async_trait]
pub trait SharedLedger: Send + Sync {
    async fn exchange(&self, report: &Report) -> Answer;

    /// Completes when another exchange may bring news. None is lost between two calls.
    async fn news(&self);
}

fn note_pauses(known: &watch::Sender<BTreeSet<String>>, names: &[String], paused: bool) {
    known.send_if_modified(|known| {
        let changes = |name: &&String| if paused { known.insert((*name).clone()) } else { known.remove(*name) };
        names.iter().filter(changes).count() > 0
    });
}
