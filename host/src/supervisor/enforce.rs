//! Runs a handler's future under its deadlines.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use super::IterationClock;
use super::alarm::Alarm;
use crate::clock::Moment;
use crate::outcome::{Failure, Next, Outcome, Reason};
use crate::text::Exact;

/// Goes on with a call that did not finish in its first poll, until it does or a deadline passes.
pub async fn enforce(
    clock: &IterationClock,
    mut call: Pin<&mut impl Future<Output = Outcome>>,
    alarm: &mut Alarm,
) -> Outcome {
    let stop_if_late = || missed(clock, Moment::now()).map_or(Poll::Pending, |failure| Poll::Ready(Err(failure)));
    // The first poll registered the waker. Polling again before a wake would undo a guest's yield.
    let mut just_polled = true;
    let mut guarded = poll_fn(|cx| match stop_if_late() {
        Poll::Pending if std::mem::take(&mut just_polled) => Poll::Pending,
        Poll::Pending => {
            let mut outcome = Ok(Next::Now);
            if poll_caught(call.as_mut(), cx, &mut outcome).is_ready() { Poll::Ready(outcome) } else { stop_if_late() }
        }
        stopped => stopped,
    });
    let too_late = async {
        loop {
            let tightened = clock.context.tightened.notified();
            tokio::select! {
                () = alarm.ring_by(clock.due()) => {}
                () = tightened => {}
            }
            if let Some(failure) = missed(clock, Moment::now()) {
                return failure;
            }
        }
    };
    tokio::select! {
        biased;
        outcome = &mut guarded => outcome,
        failure = too_late => Err(failure),
    }
}

/// The failure for the earliest deadline that has passed.
#[inline]
pub fn missed(clock: &IterationClock, now: Moment) -> Option<Failure> {
    clock.time_late_touch(now);
    let due = clock.due();
    (now >= due).then(|| describe(clock, due, now))
}

#[cold]
fn describe(clock: &IterationClock, due: Moment, now: Moment) -> Failure {
    let (reason, why) = if clock.deadline.get() <= due {
        let limit = Exact(clock.deadline.get().since(clock.started.get()));
        (Reason::Deadline, format!("stopped after running for {limit}, the limit set by max-iteration-time"))
    } else if clock.watchdog_due() <= due {
        let limit = Exact(clock.watchdog());
        (Reason::Watchdog, format!("stopped after {limit} without a touch-watchdog call, the limit set by watchdog"))
    } else if clock.context.cutoff.get() <= due {
        (Reason::Shutdown, "cut off by the end of a drain; graceful-shutdown-timeout sets how long one may take".into())
    } else {
        (
            Reason::LeaseLost,
            "stopped because its slot could not be renewed in the fleet within the time set by lease".into(),
        )
    };
    let waiting = clock.waiting_for(now).map(|waiting| format!("; it had been {waiting}"));
    Failure::new(reason, why + &waiting.unwrap_or_default())
}

/// Polls a handler, and turns its panic into a failure. Writing its outcome in place spares copies that cost a few
/// percent of an empty iteration.
#[inline]
pub fn poll_caught(
    call: Pin<&mut impl Future<Output = Outcome>>,
    cx: &mut Context<'_>,
    outcome: &mut Outcome,
) -> Poll<()> {
    let polled = catch_unwind(AssertUnwindSafe(|| call.poll(cx).map(|returned| *outcome = returned)));
    polled.unwrap_or_else(|panic| {
        *outcome = Err(panicked(&*panic));
        Poll::Ready(())
    })
}

#[cold]
pub fn panicked(panic: &(dyn Any + Send)) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Failure::new(Reason::Trap, format!("panicked: {}", text.unwrap_or("(no message)")))
}
