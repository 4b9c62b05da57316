//! The deadlines of one lane's current iteration.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::context::LoopContext;
use super::waits::{WaitingFor, Waits};
use crate::clock::{AtomicMoment, Moment};
use crate::event::{Emitter, EventKind, TraceId};
use crate::fleet::DatabaseLoad;

/// Touching stores a value and resets no timer.
#[repr(align(64))]
pub struct IterationClock {
    pub(super) context: Arc<LoopContext>,
    pub(super) lane: u32,
    iteration: AtomicU64,
    /// Zero between iterations.
    pub(super) started: AtomicMoment,
    pub(super) touched: AtomicMoment,
    pub(super) deadline: AtomicMoment,
    watchdog_nanos: AtomicU64,
    retry_after_millis: AtomicU64,
    has_slot: AtomicBool,
    scheduled_for: Mutex<Option<Timestamp>>,
    was_told_to_stop: AtomicBool,
    /// Whether the deadlines apply, which they do not to a commit.
    called: AtomicBool,
    /// A touch that has not been given a time yet.
    touched_lately: AtomicBool,
    pub waits: Waits,
    /// The halves of the latest iteration's trace id, or zeros.
    trace_id: [AtomicU64; 2],
}

impl IterationClock {
    pub(super) fn new(context: Arc<LoopContext>, lane: u32) -> Self {
        Self {
            context,
            lane,
            iteration: AtomicU64::default(),
            started: AtomicMoment::default(),
            touched: AtomicMoment::default(),
            deadline: AtomicMoment::default(),
            watchdog_nanos: AtomicU64::default(),
            retry_after_millis: AtomicU64::default(),
            has_slot: AtomicBool::default(),
            scheduled_for: Mutex::default(),
            was_told_to_stop: AtomicBool::default(),
            called: AtomicBool::default(),
            touched_lately: AtomicBool::default(),
            waits: Waits::default(),
            trace_id: Default::default(),
        }
    }

    /// Sets what holds for all the iterations of one permit.
    pub(super) fn configure(&self, watchdog: Duration, has_slot: bool, scheduled_for: Option<Timestamp>) {
        *self.scheduled_for.lock() = scheduled_for;
        self.was_told_to_stop.store(false, Relaxed);
        self.watchdog_nanos.store(watchdog.as_nanos().try_into().unwrap_or(0), Relaxed);
        self.has_slot.store(has_slot, Relaxed);
    }

    #[inline]
    pub(super) fn begin(&self, iteration: u64, now: Moment, max_time: Duration) {
        self.iteration.store(iteration, Relaxed);
        self.touched.set(now);
        self.deadline.set(now.limited_by(max_time));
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
        let slot = if self.has_slot.load(Relaxed) { self.context.slots_valid_until.get() } else { Moment::NEVER };
        self.watchdog_due().min(self.deadline.get()).min(self.context.cutoff.get()).min(slot)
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

    pub(super) fn touch(&self) {
        let now = Moment::now();
        // A handler that blocked its thread past the watchdog cannot undo that afterwards.
        if now < self.watchdog_due() {
            self.touched.set(now);
        }
    }

    /// Answers the handler. One that hears of a stop may leave its work unfinished, so its run counts as interrupted.
    pub fn stop_requested(&self) -> bool {
        let is_requested = self.context.stop_requested();
        if is_requested {
            self.was_told_to_stop.store(true, Relaxed);
        }
        is_requested
    }

    pub(super) fn was_told_to_stop(&self) -> bool {
        self.was_told_to_stop.load(Relaxed)
    }

    /// A wait that an earlier iteration began counts from the start of this one.
    pub(super) fn waiting_for(&self, now: Moment) -> Option<WaitingFor> {
        let longest = self.waits.longest(now)?;
        Some(WaitingFor { waited: longest.waited.min(now.since(self.started.get())), ..longest })
    }

    pub fn started(&self) -> Moment {
        self.started.get()
    }

    pub fn scheduled_for(&self) -> Option<Timestamp> {
        *self.scheduled_for.lock()
    }

    pub fn time_left(&self) -> Option<Duration> {
        let end = self.deadline.get().min(self.context.cutoff.get());
        (end != Moment::NEVER).then(|| end.since(Moment::now()))
    }

    pub fn retry_after(&self, wait: Duration) {
        let millis = wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
        self.retry_after_millis.fetch_max(millis, Relaxed);
    }

    pub fn database(&self) -> &DatabaseLoad {
        &self.context.load
    }

    pub fn events(&self) -> &Emitter {
        &self.context.events
    }

    pub fn set_trace_id(&self, id: Option<TraceId>) {
        let id = id.map_or(0, |id| u128::from_be_bytes(id.to_bytes()));
        self.trace_id.iter().zip([id >> 64, id]).for_each(|(half, bits)| half.store(bits as u64, Relaxed));
    }

    /// Reports an event of the current iteration.
    pub fn emit(&self, kind: EventKind) {
        let id = self.trace_id.iter().fold(0, |id, half| id << 64 | u128::from(half.load(Relaxed)));
        self.events().emit_in(self.lane, self.iteration(), TraceId::new(id.to_be_bytes()), kind);
    }
}
