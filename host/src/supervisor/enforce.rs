//! Runs a handler's future under its deadlines.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use super::iteration::Watch;
use crate::clock::{Alarm, Moment};
use crate::fleet::Lease;
use crate::outcome::{Failure, Outcome, Reason};
use crate::text::Exact;

/// Every limit on the time of one iteration.
#[derive(Clone, Copy)]
pub struct Deadlines<'a> {
    pub watch: &'a Watch,
    pub lease: Option<&'a Lease>,
}

impl Deadlines<'_> {
    /// Goes on with a call that did not finish in its first poll, until it does or a deadline passes.
    pub async fn enforce(self, mut call: Pin<&mut impl Future<Output = Outcome>>, alarm: &mut Alarm) -> Outcome {
        let control = &self.watch.control;
        // The first poll registered the waker. Polling again before a wake would undo a guest's yield.
        let mut just_polled = true;
        let mut guarded = poll_fn(|cx| match self.missed(Moment::now()) {
            Some(failure) => Poll::Ready(Err(failure)),
            None if std::mem::take(&mut just_polled) => Poll::Pending,
            None => match poll_caught(call.as_mut(), cx) {
                Poll::Pending => self.missed(Moment::now()).map_or(Poll::Pending, |failure| Poll::Ready(Err(failure))),
                ready => ready,
            },
        });
        let too_late = async {
            loop {
                let version = control.version();
                let due = self.due();
                tokio::select! {
                    () = alarm.ring_at(due) => {}
                    () = control.changed_since(version) => {}
                    () = revoked(self.lease) => {}
                }
                if let Some(failure) = self.missed(Moment::now()) {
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
    pub fn missed(self, now: Moment) -> Option<Failure> {
        self.watch.time_late_touch(now);
        let due = self.due();
        (now >= due).then(|| self.describe(due))
    }

    #[inline]
    fn due(self) -> Moment {
        self.watch.due().min(self.lease.map_or(Moment::NEVER, Lease::valid_until))
    }

    #[cold]
    fn describe(self, due: Moment) -> Failure {
        let watch = self.watch;
        let (reason, message) = if watch.deadline.get() <= due {
            let limit = Exact(watch.deadline.get().since(watch.started.get()));
            (Reason::Deadline, format!("stopped after running for {limit}, the limit set by max-iteration-time"))
        } else if watch.watchdog_due() <= due {
            let limit = Exact(watch.watchdog());
            (
                Reason::Watchdog,
                format!("stopped after {limit} without a touch-watchdog call, the limit set by watchdog"),
            )
        } else if watch.control.cutoff.get() <= due {
            (
                Reason::Shutdown,
                "cut off by the end of a drain; graceful-shutdown-timeout sets how long one may take".into(),
            )
        } else {
            (
                Reason::LeaseLost,
                "stopped because its slot could not be renewed in Redis within the time set by lease".into(),
            )
        };
        Failure::new(reason, message)
    }
}

/// Polls a handler, and turns its panic into a failure.
#[inline]
pub fn poll_caught(call: Pin<&mut impl Future<Output = Outcome>>, cx: &mut Context<'_>) -> Poll<Outcome> {
    catch_unwind(AssertUnwindSafe(|| call.poll(cx))).unwrap_or_else(|panic| Poll::Ready(Err(panicked(&*panic))))
}

#[cold]
fn panicked(panic: &(dyn Any + Send)) -> Failure {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Failure::new(Reason::Trap, format!("panicked: {}", text.unwrap_or("(no message)")))
}

async fn revoked(lease: Option<&Lease>) {
    match lease {
        Some(lease) => lease.revoked().await,
        None => std::future::pending().await,
    }
}
