//! What the loops of a host have in common, and what the lanes of a loop have.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::background::Background;
use crate::clock::{AtomicMoment, Moment, WallClock};
use crate::config::HostSettings;
use crate::event::Emitter;
use crate::fleet::{DatabaseLoad, Fleet};
use crate::lifecycle::{IterationCounter, Signals};
use crate::notified;

pub struct HostContext {
    pub settings: Arc<HostSettings>,
    pub fleet: Arc<dyn Fleet>,
    /// Runs lanes.
    pub runtime: Handle,
    pub background: Background,
    pub wall_clock: WallClock,
    /// Gives each loop its number in the fleet, which also seeds the jitter of its waits.
    pub member_number: Box<dyn Fn() -> u64 + Send + Sync>,
}

/// It holds a copy of the machine's [`Signals`], which lanes read without a lock.
pub struct LoopContext {
    pub events: Emitter,
    pub load: DatabaseLoad,
    pub iterations: Arc<IterationCounter>,
    pub cutoff: AtomicMoment,
    pub slots_valid_until: AtomicMoment,
    /// Tells all who wait that a stop was requested, or that a deadline has moved closer.
    pub tightened: Notify,
    revision: AtomicU64,
    stop_requested: AtomicBool,
}

impl LoopContext {
    pub fn new(events: Emitter, iterations: Arc<IterationCounter>) -> Self {
        Self {
            events,
            load: DatabaseLoad::default(),
            iterations,
            cutoff: AtomicMoment::new(Moment::NEVER),
            slots_valid_until: AtomicMoment::default(),
            tightened: Notify::new(),
            revision: AtomicU64::default(),
            stop_requested: AtomicBool::default(),
        }
    }

    pub fn publish(&self, signals: Signals) {
        let is_tighter = signals.cutoff < self.cutoff.get()
            || signals.slots_valid_until < self.slots_valid_until.get()
            || (signals.stop_requested && !self.stop_requested());
        self.revision.store(signals.revision, Relaxed);
        self.stop_requested.store(signals.stop_requested, Relaxed);
        self.cutoff.set(signals.cutoff);
        self.slots_valid_until.set(signals.slots_valid_until);
        if is_tighter {
            self.tightened.notify_waiters();
        }
    }

    pub async fn until_stop_requested(&self) {
        notified::until(&self.tightened, || self.stop_requested().then_some(())).await;
    }

    #[inline]
    pub fn revision(&self) -> u64 {
        self.revision.load(Relaxed)
    }

    #[inline]
    pub fn stop_requested(&self) -> bool {
        self.stop_requested.load(Relaxed)
    }
}
