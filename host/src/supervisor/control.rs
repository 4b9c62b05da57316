//! What the lanes of one loop share, and how they are steered.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use crate::clock::{AtomicMoment, Moment};
use crate::config::LoopSettings;
use crate::event::Emitter;
use crate::fleet::{DatabaseLoad, Gate};

pub struct Control {
    pub events: Emitter,
    pub load: DatabaseLoad,
    /// When a drain cuts off running iterations.
    pub cutoff: AtomicMoment,
    /// Lanes that run without slots. When a reload brings a limit, the others wait for these.
    pub slotless: TaskTracker,
    orders: Mutex<Orders>,
    /// Counts changes to the orders, so that a busy lane can check them with one load.
    version: AtomicU64,
    changed: Notify,
    stop_requested: AtomicBool,
    triggered: AtomicBool,
    started: Padded<AtomicU64>,
}

/// What lanes have been told. Each lane works from a copy.
#[derive(Clone)]
pub struct Orders {
    pub settings: Arc<LoopSettings>,
    pub gate: Option<Arc<dyn Gate>>,
    pub paused: bool,
    /// No further iteration starts.
    pub closed: bool,
    /// Someone outside the loop asked it to stop.
    pub draining: bool,
    /// Why the loop gave up, if it did.
    pub gave_up: Option<Arc<str>>,
}

impl Control {
    pub fn new(settings: Arc<LoopSettings>, events: Emitter) -> Self {
        let orders = Orders { settings, gate: None, paused: false, closed: false, draining: false, gave_up: None };
        let slotless = TaskTracker::new();
        slotless.close();
        Self {
            events,
            slotless,
            load: DatabaseLoad::default(),
            cutoff: AtomicMoment::new(Moment::NEVER),
            orders: Mutex::new(orders),
            version: AtomicU64::new(0),
            changed: Notify::new(),
            stop_requested: AtomicBool::new(false),
            triggered: AtomicBool::new(false),
            started: Padded(AtomicU64::new(0)),
        }
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Acquire)
    }

    pub fn orders(&self) -> (Orders, u64) {
        let orders = self.orders.lock();
        (orders.clone(), self.version())
    }

    pub fn amend<T>(&self, change: impl FnOnce(&mut Orders) -> T) -> T {
        let mut orders = self.orders.lock();
        let result = change(&mut orders);
        self.stop_requested.store(orders.draining || orders.gave_up.is_some(), Relaxed);
        self.version.fetch_add(1, Release);
        drop(orders);
        self.changed.notify_waiters();
        result
    }

    pub async fn changed_since(&self, version: u64) {
        let notified = self.changed.notified();
        if self.version() == version {
            notified.await;
        }
    }

    pub fn drain(&self, cutoff: Moment) {
        self.amend(|orders| {
            self.cutoff.bring_forward_to(cutoff);
            (orders.closed, orders.draining) = (true, true);
        });
    }

    /// Gives up, and allows the other lanes `grace` to finish.
    pub fn give_up(&self, why: String, grace: Duration) {
        self.amend(|orders| {
            self.cutoff.bring_forward_to(Moment::now().limited_by(grace));
            orders.closed = true;
            orders.gave_up.get_or_insert(why.into());
        });
    }

    /// Undoes giving up, unless the loop is being drained.
    pub fn reopen(&self) -> bool {
        self.amend(|orders| {
            let reopened = !orders.draining && orders.gave_up.take().is_some();
            if reopened {
                orders.closed = false;
                self.cutoff.set(Moment::NEVER);
            }
            reopened
        })
    }

    #[inline]
    pub fn stop_requested(&self) -> bool {
        self.stop_requested.load(Relaxed)
    }

    pub fn trigger(&self) {
        self.amend(|_| self.triggered.store(true, Relaxed));
    }

    pub fn take_trigger(&self) -> bool {
        self.triggered.swap(false, Relaxed)
    }

    /// Numbers a new iteration, unless `most` have been started.
    #[inline]
    pub fn next_iteration(&self, most: u64) -> Option<u64> {
        let number = self.started.0.fetch_add(1, Relaxed) + 1;
        if most == 0 || number < most {
            return Some(number);
        }
        self.amend(|orders| orders.closed = true);
        if number > most {
            self.started.0.fetch_sub(1, Relaxed);
        }
        (number == most).then_some(number)
    }

    pub fn iterations(&self) -> u64 {
        self.started.0.load(Relaxed)
    }
}

/// Keeps a value that every lane writes off the cache line of values that they only read.
#[repr(align(64))]
struct Padded<T>(T);
