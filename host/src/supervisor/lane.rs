//! One lane at work: it calls the handler under its deadlines, and repeats for as long as its permit allows.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::alarm::Alarm;
use super::context::LoopContext;
use super::enforce::{enforce, missed, panicked, poll_caught};
use super::handler::Handler;
use super::record::LaneRecord;
use super::{Iteration, IterationClock};
use crate::clock::Moment;
use crate::event::{EventKind, Level};
use crate::lifecycle::{EndedIteration, Input, Permit, Version};
use crate::outcome::{Next, Outcome};
use crate::policy::blame::{Evidence, Incident};

/// How long a task that never has to wait may keep its thread.
const TIME_SLICE: Duration = Duration::from_micros(500);

pub struct Lane<H: Handler> {
    kept: H::Kept,
    record: Arc<LaneRecord>,
    iteration: Iteration,
}

/// The timers of a task that runs iterations one after another.
pub struct TaskTimers {
    alarm: Alarm,
    /// When the task last got its thread back.
    resumed: Moment,
}

impl<H: Handler> Lane<H> {
    pub fn new(record: Arc<LaneRecord>) -> Self {
        let iteration = Iteration { clock: record.clock.clone(), number: 0, consecutive_failures: 0 };
        Self { kept: H::Kept::default(), record, iteration }
    }

    /// Runs iterations, and gives the first that the machine must hear of. That one is yet to be [logged](Self::log).
    pub async fn run(&mut self, mut permit: Permit<Arc<H>>, timers: &mut TaskTimers) -> Input<Arc<H>> {
        self.record.clock.configure(permit.version.watchdog(), permit.has_slot, permit.scheduled_for);
        self.iteration.number = permit.number;
        self.iteration.consecutive_failures = permit.consecutive_failures;
        // A panic beside the handler's call, as in dropping its future, must not leave the lane running for ever.
        let (outcome, end) = match AssertUnwindSafe(self.repeat(&permit, timers)).catch_unwind().await {
            Ok(Some(ended)) => ended,
            Ok(None) => return Input::Unstarted(permit),
            Err(panic) => {
                self.record.clock.returned();
                self.kept = H::Kept::default();
                (Err(panicked(&*panic)), Moment::now())
            }
        };
        permit.number = self.iteration.number;
        let clock = &self.record.clock;
        Input::Ended(EndedIteration {
            permit,
            outcome,
            end,
            retry_after: clock.requested_wait(),
            was_told_to_stop: clock.was_told_to_stop(),
        })
    }

    /// Counts an iteration, and emits its event.
    pub fn log(&self, outcome: &Outcome, end: Moment) {
        let clock = &self.record.clock;
        let duration = end.since(clock.started.get());
        self.record.count(outcome.as_ref().err().map(|failure| failure.reason), duration, end);
        match outcome {
            Ok(_) if clock.events().wants_routine(Level::Info) => clock.emit(EventKind::IterationSuccess { duration }),
            Ok(_) => {}
            Err(failure) => clock.emit(EventKind::IterationFailure { duration, failure: failure.clone() }),
        }
    }

    /// Gives nothing if a stop came before the iteration could start.
    async fn repeat(&mut self, permit: &Permit<Arc<H>>, timers: &mut TaskTimers) -> Option<(Outcome, Moment)> {
        let (handler, clock): (&H, &IterationClock) = (&permit.version, &self.record.clock);
        let (settings, context) = (&**handler.settings(), &*clock.context);
        // Where nothing comes between two iterations, one reading of the clock ends one and starts the next.
        let mut just_now = None;
        let (mut evidence, mut is_logged) = (Evidence::new(Ok(Next::Now)), true);
        loop {
            if let Some(work) = handler.prepare(&mut self.kept, &context.events) {
                unless_stopped(context, work).await?;
                just_now = None;
            }
            // No sink wants starts and not successes.
            if is_logged && context.events.wants_routine(Level::Debug) {
                context.events.emit_in(clock.lane, self.iteration.number, None, EventKind::IterationStart);
            }
            let start = just_now.unwrap_or_else(Moment::now);
            clock.begin(self.iteration.number, start, settings.max_iteration_time);
            {
                // Most calls finish in one poll, and never pay for a timer.
                let mut call = pin!(handler.iterate(&mut self.kept, &self.iteration));
                let mut first_poll = |cx: &mut Context<'_>| poll_caught(call.as_mut(), cx, &mut evidence.returned);
                if poll_fn(|cx| Poll::Ready(first_poll(cx))).await.is_pending() {
                    evidence.returned = Box::pin(enforce(clock, call, &mut timers.alarm)).await;
                }
            }
            let mut end = Moment::now();
            note_timing(&mut evidence, clock, end, settings.min_iteration_time);
            if let Some(work) = handler.end_iteration(&mut self.kept, &self.iteration, &mut evidence) {
                work.await;
                end = Moment::now();
                timers.resumed = end;
            }

            let success = evidence.plain_success();
            is_logged = success.is_none() || context.events.wants_routine(Level::Info);
            just_now = (!is_logged).then_some(end);
            if is_logged && let Some(backlog) = context.events.backlog() {
                unless_stopped(context, backlog).await;
            }
            let may_repeat = || success.is_some_and(|next| permit.may_repeat(next, context.revision()));
            if timers.is_slice_over(end) && may_repeat() {
                timers.let_others_run().await;
                just_now = None;
            }
            let number = if may_repeat() { context.iterations.next(settings.max_iterations) } else { None };
            let Some(number) = number else { return Some((evidence.judge(), end)) };
            let duration = end.since(start);
            self.record.count(None, duration, end);
            if is_logged {
                clock.emit(EventKind::IterationSuccess { duration });
            }
            self.iteration.number = number;
        }
    }
}

impl TaskTimers {
    pub fn start() -> Self {
        Self { alarm: Alarm::default(), resumed: Moment::now() }
    }

    #[inline]
    pub fn is_slice_over(&self, now: Moment) -> bool {
        now >= self.resumed + TIME_SLICE
    }

    pub async fn let_others_run(&mut self) {
        tokio::task::yield_now().await;
        self.resumed = Moment::now();
    }
}

#[inline]
fn note_timing(evidence: &mut Evidence, clock: &IterationClock, end: Moment, least: Duration) {
    clock.returned();
    // One that was stopped at a deadline has been described already, while its waits could be seen.
    if let Some(failure) = missed(clock, end) {
        let failure = evidence.returned.clone().err().filter(|own| own.reason == failure.reason).unwrap_or(failure);
        evidence.incidents.push(Incident::MissedDeadline(failure));
    }
    if !least.is_zero() && end < clock.started.get() + least && !clock.context.stop_requested() {
        evidence.incidents.push(Incident::TooFast { took: end.since(clock.started.get()), least });
    }
}

/// It is boxed, so that a lane's task has no room for it.
fn unless_stopped<'a>(context: &'a LoopContext, work: BoxFuture<'a, ()>) -> BoxFuture<'a, Option<()>> {
    Box::pin(async move {
        tokio::select! {
            biased;
            () = context.until_stop_requested() => None,
            () = work => Some(()),
        }
    })
}
