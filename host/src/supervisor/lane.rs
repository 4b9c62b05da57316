//! One lane: take a turn, run an iteration under its deadlines, settle it, report it, decide.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::Handler;
use super::driver::Shared;
use super::enforce::{Deadlines, poll_caught};
use super::iteration::Iteration;
use super::record::LaneRecord;
use super::turn::{Due, Turns};
use crate::clock::{Alarm, Moment};
use crate::event::{EventKind, Level};
use crate::fleet::Slot;
use crate::outcome::{Failure, Next, Outcome, Reason};
use crate::policy::pacing::{Pacing, Setback, Step};
use crate::text::{Exact, Rounded};

/// How long a lane that never has to wait may keep its thread.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// Conflicts in a row that earn a word of advice.
const PERSISTENT_CONFLICTS: u32 = 10;

pub struct Lane<H: Handler> {
    shared: Arc<Shared>,
    handler: Arc<H>,
    state: H::Lane,
    record: Arc<LaneRecord>,
    iteration: Iteration,
    turns: Turns,
    pacing: Pacing,
    alarm: Alarm,
    /// When the lane last got its thread back.
    resumed: Moment,
}

/// Why a lane ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LaneEnd {
    Done,
    Dismissed,
}

impl<H: Handler> Lane<H> {
    pub fn new(shared: Arc<Shared>, handler: Arc<H>, record: Arc<LaneRecord>) -> Self {
        Self {
            iteration: Iteration { watch: record.watch.clone(), number: 0, consecutive_failures: 0 },
            turns: Turns::new(shared.control.clone(), record.clone(), shared.surroundings.host.lease),
            state: H::Lane::default(),
            pacing: Pacing::default(),
            alarm: Alarm::default(),
            resumed: Moment::now(),
            shared,
            handler,
            record,
        }
    }

    pub async fn run(&mut self) -> LaneEnd {
        // Where nothing comes between two iterations, one reading of the clock ends one and starts the next.
        let mut just_now = None;
        loop {
            let slot = if self.turns.is_clear() {
                None
            } else {
                (just_now, self.alarm) = (None, Alarm::default());
                let Ok(slot) = self.turns.next().await else { return LaneEnd::Dismissed };
                slot
            };
            let Some(start) = self.begin(just_now) else { return LaneEnd::Dismissed };
            let deadlines = Deadlines { watch: &self.record.watch, lease: slot.as_ref().and_then(Slot::lease) };

            // Most calls finish in one poll, and never pay for a timer.
            let mut outcome = {
                let mut call = pin!(self.handler.iterate(&mut self.state, &self.iteration));
                match poll_fn(|cx| Poll::Ready(poll_caught(call.as_mut(), cx))).await {
                    Poll::Ready(outcome) => outcome,
                    Poll::Pending => Box::pin(deadlines.enforce(call, &mut self.alarm)).await,
                }
            };
            let mut end = Moment::now();
            self.judge_timing(deadlines, &mut outcome, start, end);
            if let Some(settling) = self.handler.settle(&mut self.state, &mut outcome) {
                settling.await;
                end = Moment::now();
                self.resumed = end;
            }

            let (step, logged) = match outcome {
                Ok(next) => self.succeed(next, end.since(start), end),
                Err(failure) => (self.fail(failure, end.since(start), end), true),
            };
            drop(slot);
            match step {
                Step::Rest => self.turns.rest(end),
                Step::Continue(Duration::ZERO) => self.turns.due = Due::Now,
                Step::Continue(wait) => self.turns.due = Due::At(end + wait),
                Step::Done => return LaneEnd::Done,
                Step::GiveUp => return LaneEnd::Dismissed,
            }

            just_now = (!logged).then_some(end);
            if logged {
                self.keep_pace_with_log().await;
            }
            if end >= self.resumed + TIME_SLICE && matches!(self.turns.due, Due::Now) {
                tokio::task::yield_now().await;
                self.resumed = Moment::now();
                just_now = Some(self.resumed);
            }
        }
    }

    /// Numbers an iteration and starts its clocks, unless `max-iterations` is used up.
    #[inline]
    fn begin(&mut self, now: Option<Moment>) -> Option<Moment> {
        let (watch, settings) = (&*self.record.watch, &*self.turns.orders.settings);
        let number = watch.control.next_iteration(settings.max_iterations)?;
        (self.iteration.number, self.iteration.consecutive_failures) = (number, self.pacing.failures());
        if watch.events().wants_routine(Level::Debug) {
            watch.events().emit_in(watch.lane, number, EventKind::IterationStart);
        }
        let default_watchdog = self.handler.prepare(&mut self.state);
        let start = now.unwrap_or_else(Moment::now);
        watch.begin(number, start, settings.watchdog.unwrap_or(default_watchdog), settings.max_iteration_time);
        Some(start)
    }

    #[inline]
    fn judge_timing(&self, deadlines: Deadlines<'_>, outcome: &mut Outcome, start: Moment, end: Moment) {
        let least = self.turns.orders.settings.min_iteration_time;
        deadlines.watch.returned();
        // A handler that blocked its thread past a deadline has missed it, whatever it returns.
        if let Some(missed) = deadlines.missed(end) {
            *outcome = Err(missed);
        } else if end < start + least
            && outcome.as_ref().is_ok_and(|next| *next != Next::Done)
            && !deadlines.watch.stop_requested()
        {
            *outcome = Err(too_fast(end.since(start), least));
        }
    }

    /// Gives the next step, and whether the success was logged.
    #[inline]
    fn succeed(&mut self, next: Next, duration: Duration, end: Moment) -> (Step, bool) {
        self.record.count(None, duration, end);
        self.shared.last.succeeded();
        let watch = &self.record.watch;
        let wanted = watch.events().wants_routine(Level::Info);
        if wanted {
            watch.emit(EventKind::IterationSuccess { duration });
        }
        (self.pacing.succeeded(next), wanted)
    }

    #[cold]
    fn fail(&mut self, failure: Failure, duration: Duration, end: Moment) -> Step {
        let (watch, reason) = (&self.record.watch, failure.reason);
        self.record.count(Some(reason), duration, end);
        self.shared.last.failed(self.iteration.number, &failure);
        watch.emit(EventKind::IterationFailure { duration, failure: failure.clone() });

        let setback = Setback {
            reason,
            retry_after: watch.requested_wait(),
            draining: watch.stop_requested(),
            jitter: fastrand::f64(),
        };
        let rules = self.turns.orders.settings.pacing();
        let step = self.pacing.failed(&rules, setback);
        if self.handler.pardon(&mut self.state, &self.iteration, &failure, step == Step::GiveUp) {
            self.pacing = Pacing::default();
            return Step::Continue(Duration::ZERO);
        }
        if reason == Reason::Conflict && self.pacing.failures() == PERSISTENT_CONFLICTS {
            watch.emit(EventKind::warning(format!(
                "state conflicts persist ({PERSISTENT_CONFLICTS} in a row); give each lane keys of its own, or set \
                 limit = 1"
            )));
        }
        if step == Step::GiveUp {
            let why = match reason {
                Reason::Fatal => format!("the handler reported a fatal failure: {}", failure.message),
                _ => {
                    format!("reached max-failures ({} in a row); the last was: {}", rules.max_failures, failure.message)
                }
            };
            self.shared.control.give_up(why, self.shared.surroundings.host.graceful_shutdown_timeout);
        }
        step
    }

    async fn keep_pace_with_log(&mut self) {
        let control = &self.shared.control;
        if let Some(backlog) = control.events.backlog() {
            let version = control.version();
            if !control.stop_requested() {
                futures_util::future::select(backlog, Box::pin(control.changed_since(version))).await;
            }
        }
    }
}

#[cold]
fn too_fast(took: Duration, least: Duration) -> Failure {
    Failure::new(
        Reason::TooFast,
        format!("succeeded after only {}, sooner than min-iteration-time ({})", Rounded(took), Exact(least)),
    )
}
