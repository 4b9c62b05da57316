//! Limits, singletons, schedule claims and pauses, shared by one process or by many hosts.

mod load;
mod memory;
mod queue;
mod redis;
mod terms;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

pub use self::load::{DatabaseLoad, QueryTimer};
pub use self::memory::Alone;
use self::queue::{Admission, Grant};
pub use self::queue::{Lease, Slot};
pub use self::redis::{Redis, validate_url as validate_redis_url};
pub use self::terms::Terms;
use crate::event::Emitter;

/// The hosts that share limits.
#[async_trait]
pub trait Fleet: Send + Sync {
    /// Enters a loop into the fleet.
    fn join(&self, member: Member, terms: Terms) -> Arc<dyn Gate>;

    /// The names of the paused loops.
    async fn pauses(&self) -> watch::Receiver<BTreeSet<String>>;

    async fn set_paused(&self, name: &str, paused: bool) -> anyhow::Result<()>;
}

/// One host's copy of a loop.
pub struct Member {
    pub name: String,
    pub events: Emitter,
    pub load: DatabaseLoad,
}

/// What stands between one loop's lanes and their iterations.
#[async_trait]
pub trait Gate: Send + Sync {
    /// Takes a slot, or a place in the queue. Lanes use [`Slot::acquire`].
    fn request(&self) -> Admission;

    /// Leaves the queue. False means that the slot was already granted.
    fn withdraw(&self, ticket: u64) -> bool;

    fn release(&self, grant: &Grant);

    /// Tries to become the one host that makes the run scheduled for `time`.
    async fn claim(&self, time: Timestamp) -> Option<Grant>;

    /// Ends a claimed run, or the wait for one.
    fn end_run(&self);

    fn amend(&self, terms: Terms);

    /// Leaves the fleet once every slot is back.
    fn leave(&self);

    fn view(&self) -> GateView;
}

/// A gate as status and metrics show it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GateView {
    pub limit: u32,
    pub maximum: u32,
    /// Why nothing is granted here for now, apart from the limit.
    pub held_back: Option<Hold>,
    /// Steps that this host made, in the order of `Strategy::ALL`.
    #[serde(skip)]
    pub steps: [u64; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    StandingBy,
    BudgetSpent,
    RedisAway,
    RedisNew,
}

/// A scheduled run that belongs to this host until it is dropped.
pub struct Run {
    gate: Arc<dyn Gate>,
    grant: Grant,
}

impl Run {
    pub async fn claim(gate: &Arc<dyn Gate>, time: Timestamp) -> Option<Self> {
        // Made first, so that a claim abandoned halfway is ended too.
        let mut run = Self { gate: gate.clone(), grant: None };
        run.grant = gate.claim(time).await?;
        Some(run)
    }

    pub fn is_lost(&self) -> bool {
        self.grant.as_ref().is_some_and(|lease| lease.is_over())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.gate.end_run();
    }
}
