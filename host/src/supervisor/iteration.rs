//! The supervisor as a running iteration sees it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::control::Control;
use crate::clock::{AtomicMoment, Moment};
use crate::event::{Emitter, EventKind};
use crate::fleet::DatabaseLoad;

/// One call of a handler: which it is, and its line to the supervisor.
#[derive(Clone)]
pub struct Iteration {
    pub(crate) watch: Arc<Watch>,
    pub(super) number: u64,
    pub(super) consecutive_failures: u32,
}

impl Iteration {
    /// Counts from 1 across all lanes of this loop in this process.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Which of the loop's lanes is calling, from 0.
    pub fn lane(&self) -> u32 {
        self.watch.lane
    }

    /// How many iterations in a row have failed on this lane.
    pub fn consecutive_failures(&self) -> u32 {
        self.consecutive_failures
    }

    /// Reports progress, which restarts the watchdog's countdown.
    pub fn touch_watchdog(&self) {
        if self.is_current() {
            self.watch.touch();
        }
    }

    /// True once the host wants this iteration to finish early.
    pub fn stop_requested(&self) -> bool {
        self.watch.stop_requested()
    }

    /// The time until the hard deadline or the end of a drain, if there is one.
    pub fn time_left(&self) -> Option<Duration> {
        self.watch.time_left()
    }

    /// Should this iteration fail, waits at least this long before the next.
    pub fn retry_after(&self, wait: Duration) {
        if self.is_current() {
            self.watch.retry_after(wait);
        }
    }

    /// Where to report the loop's use of its database, for throttling.
    pub fn database(&self) -> &DatabaseLoad {
        self.watch.database()
    }

    /// A clone may outlive its iteration in a spawned task, and must not speak for a later one.
    fn is_current(&self) -> bool {
        self.watch.iteration() == self.number
    }
}

/// The clocks of one lane's current iteration. Touching stores a value and resets no timer.
#[repr(align(64))]
pub struct Watch {
    pub(super) control: Arc<Control>,
    pub(super) lane: u32,
    iteration: AtomicU64,
    /// Zero between iterations.
    pub(super) started: AtomicMoment,
    pub(super) touched: AtomicMoment,
    pub(super) deadline: AtomicMoment,
    watchdog_nanos: AtomicU64,
    retry_after_millis: AtomicU64,
    /// Whether the deadlines apply, which they do not to a commit.
    called: AtomicBool,
    /// A touch that has not been given a time yet.
    touched_lately: AtomicBool,
}

impl Watch {
    pub(super) fn new(control: Arc<Control>, lane: u32) -> Self {
        Self {
            control,
            lane,
            iteration: AtomicU64::default(),
            started: AtomicMoment::default(),
            touched: AtomicMoment::default(),
            deadline: AtomicMoment::default(),
            watchdog_nanos: AtomicU64::default(),
            retry_after_millis: AtomicU64::default(),
            called: AtomicBool::default(),
            touched_lately: AtomicBool::default(),
        }
    }

    #[inline]
    pub(super) fn begin(&self, iteration: u64, now: Moment, watchdog: Duration, max_time: Duration) {
        self.iteration.store(iteration, Relaxed);
        self.touched.set(now);
        self.deadline.set(now.limited_by(max_time));
        self.watchdog_nanos.store(watchdog.as_nanos().try_into().unwrap_or(0), Relaxed);
        self.retry_after_millis.store(0, Relaxed);
        self.started.set(now);
        self.called.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn returned(&self) {
        self.called.store(false, Relaxed);
    }

    pub(super) fn is_called(&self) -> bool {
        self.called.load(Relaxed)
    }

    pub(super) fn watchdog(&self) -> Duration {
        Duration::from_nanos(self.watchdog_nanos.load(Relaxed))
    }

    #[inline]
    pub(super) fn watchdog_due(&self) -> Moment {
        self.touched.get().limited_by(self.watchdog())
    }

    pub(super) fn requested_wait(&self) -> Duration {
        Duration::from_millis(self.retry_after_millis.load(Relaxed))
    }

    pub(super) fn iteration(&self) -> u64 {
        self.iteration.load(Relaxed)
    }

    /// The earliest time at which the iteration is stopped, unless it touches the watchdog first.
    #[inline]
    pub fn due(&self) -> Moment {
        self.watchdog_due().min(self.deadline.get()).min(self.control.cutoff.get())
    }

    /// A touch by a guest. It yields within a tick, and the touch is timed then, which spares reading the clock.
    #[inline]
    pub fn touch_lately(&self) {
        self.touched_lately.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn time_late_touch(&self, now: Moment) {
        if self.touched_lately.load(Relaxed) {
            self.touched_lately.store(false, Relaxed);
            self.touched.set(now);
        }
    }

    fn touch(&self) {
        let now = Moment::now();
        // A handler that blocked its thread past the watchdog cannot undo that afterwards.
        if now < self.watchdog_due() {
            self.touched.set(now);
        }
    }

    pub fn stop_requested(&self) -> bool {
        self.control.stop_requested()
    }

    pub fn time_left(&self) -> Option<Duration> {
        let end = self.deadline.get().min(self.control.cutoff.get());
        (end != Moment::NEVER).then(|| end.since(Moment::now()))
    }

    pub fn retry_after(&self, wait: Duration) {
        let millis = wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
        self.retry_after_millis.fetch_max(millis, Relaxed);
    }

    pub fn database(&self) -> &DatabaseLoad {
        &self.control.load
    }

    pub fn events(&self) -> &Emitter {
        &self.control.events
    }

    /// Reports an event of the current iteration.
    pub fn emit(&self, kind: EventKind) {
        self.events().emit_in(self.lane, self.iteration(), kind);
    }
}
