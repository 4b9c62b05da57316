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
use crate::clock::Moment;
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
            turns: Turns::new(shared.control.clone(), record.clone()),
            state: H::Lane::default(),
            pacing: Pacing::default(),
            resumed: Moment::now(),
            shared,
            handler,
            record,
        }
    }

    pub async fn run(&mut self) -> LaneEnd {
        loop {
            let slot = if self.turns.is_clear() {
                None
            } else {
                let Ok(slot) = self.turns.next().await else { return LaneEnd::Dismissed };
                slot
            };
            let Some(number) = self.shared.control.next_iteration(self.turns.orders.settings.max_iterations) else {
                return LaneEnd::Dismissed;
            };
            let (outcome, start, end) = self.iterate(number, slot.as_ref()).await;
            let (step, logged) = self.conclude(outcome, start, end);
            drop(slot);

            match step {
                Step::Rest => self.turns.rest(end),
                Step::Continue(Duration::ZERO) => self.turns.due = Due::Now,
                Step::Continue(wait) => self.turns.due = Due::At(end + wait),
                Step::Done => return LaneEnd::Done,
                Step::GiveUp => return LaneEnd::Dismissed,
            }
            if logged {
                self.keep_pace_with_log().await;
            }
            if matches!(self.turns.due, Due::Now) && end >= self.resumed + TIME_SLICE {
                tokio::task::yield_now().await;
                self.resumed = Moment::now();
            }
        }
    }

    async fn iterate(&mut self, number: u64, slot: Option<&Slot>) -> (Outcome, Moment, Moment) {
        (self.iteration.number, self.iteration.consecutive_failures) = (number, self.pacing.failures());
        let (watch, settings) = (&*self.record.watch, &*self.turns.orders.settings);
        if watch.events().wants_routine(Level::Debug) {
            watch.events().emit_in(watch.lane, number, EventKind::IterationStart);
        }
        let default_watchdog = self.handler.prepare(&mut self.state);
        let deadlines = Deadlines { watch, lease: slot.and_then(Slot::lease) };
        let start = Moment::now();
        watch.begin(number, start, settings.watchdog.unwrap_or(default_watchdog), settings.max_iteration_time);

        // Most calls finish in one poll, and never pay for a timer.
        let outcome = {
            let mut call = pin!(self.handler.iterate(&mut self.state, &self.iteration));
            match poll_fn(|cx| Poll::Ready(poll_caught(call.as_mut(), cx))).await {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => Box::pin(deadlines.enforce(call)).await,
            }
        };
        watch.returned();
        let mut end = Moment::now();
        let outcome = match (deadlines.missed(end), outcome) {
            // A handler that blocked its thread past a deadline has missed it, whatever it returns.
            (Some(missed), _) => Err(missed),
            (None, Ok(next))
                if end < start + settings.min_iteration_time && next != Next::Done && !watch.stop_requested() =>
            {
                Err(too_fast(end.since(start), settings.min_iteration_time))
            }
            (None, outcome) => outcome,
        };

        let mut settling = pin!(self.handler.settle(&mut self.state, outcome));
        let mut waited = false;
        let outcome = poll_fn(|cx| {
            let poll = settling.as_mut().poll(cx);
            waited |= poll.is_pending();
            poll
        })
        .await;
        if waited {
            end = Moment::now();
            self.resumed = end;
        }
        (outcome, start, end)
    }

    /// Records and reports an outcome. Gives the next step, and whether anything was logged.
    #[inline]
    fn conclude(&mut self, outcome: Outcome, start: Moment, end: Moment) -> (Step, bool) {
        let duration = end.since(start);
        let next = match outcome {
            Ok(next) => next,
            Err(failure) => return (self.fail(failure, duration, end), true),
        };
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
                "state conflicts persist ({PERSISTENT_CONFLICTS} in a row); give each lane keys of its own, or set limit = 1"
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
