//! What follows from the end of an iteration: a wait, a rollback, or giving up.

use std::sync::Arc;
use std::time::Duration;

use super::{LoopMachine, Phase};
use crate::clock::{Moment, Now};
use crate::config::OnGiveUp;
use crate::event::EventKind;
use crate::lifecycle::lanes::Activity;
use crate::lifecycle::messages::GaveUp;
use crate::lifecycle::{Action, EndedIteration, PastFailure, Permit, Version};
use crate::outcome::{Failure, Next, Reason};
use crate::policy::pacing::{Setback, Step};

/// Conflicts in a row that earn a word of advice.
const PERSISTENT_CONFLICTS: u32 = 10;

impl<V: Version> LoopMachine<V> {
    pub(super) fn on_ended(
        &mut self,
        now: Now,
        EndedIteration { permit, outcome, end, retry_after }: EndedIteration<V>,
    ) {
        // A time that came during the iteration is skipped, however late the timer is.
        self.runs.take_due(now, self.versions.current().settings());
        if permit.has_slot {
            self.membership.release_slot();
        }
        let is_current = permit.deployment == self.versions.deployment();
        let step = match outcome {
            Ok(next) => self.on_success(&permit, next),
            Err(failure) => {
                self.record_failure(now, permit.number, &failure);
                if is_current {
                    self.on_failure(now.moment, permit.lane, &failure, retry_after)
                } else {
                    // It says nothing about the version that has taken its place.
                    Step::Continue(retry_after)
                }
            }
        };
        let activity = match step {
            Step::Continue(wait) => Activity::Waiting { until: end + wait },
            Step::Done => Activity::Done,
            Step::Rest | Step::GiveUp => Activity::Resting { since: Some(end) },
        };
        self.lanes.set(permit.lane, activity);
        // Other lanes run beside a run only if a reload took the schedule away, which ends the run too.
        if permit.scheduled_for.is_some() && (!matches!(step, Step::Continue(_)) || self.lanes.running() > 0) {
            self.runs.close(&mut self.membership);
        }
        if permit.deployment != self.versions.deployment() || self.gave_up.is_some() || step == Step::Done {
            self.actions.push_back(Action::Discard { lane: permit.lane });
        }
    }

    fn on_success(&mut self, permit: &Permit<V>, next: Next) -> Step {
        self.latest_failed = false;
        self.versions.succeeded(&permit.version);
        if self.give_up_action() == Some(OnGiveUp::Restart) {
            self.gave_up = None;
            self.emit(EventKind::info("it works again, after having given up"));
        }
        self.lanes.pacing(permit.lane).succeeded(next)
    }

    fn record_failure(&mut self, now: Now, iteration: u64, failure: &Failure) {
        self.revision += 1;
        self.latest_failed = true;
        self.last_failure = Some(Arc::new(PastFailure { at: now.wall, iteration, failure: failure.clone() }));
        if let Phase::Closing { has_cut_off, .. } = &mut self.phase {
            *has_cut_off |= failure.reason == Reason::Shutdown;
        }
    }

    fn on_failure(&mut self, now: Moment, lane: u32, failure: &Failure, retry_after: Duration) -> Step {
        let (rules, draining) = (self.settings().pacing(), self.is_stop_requested());
        let setback = Setback { reason: failure.reason, retry_after, draining, jitter: self.random.f64() };
        let step = self.lanes.pacing(lane).failed(&rules, setback);

        if !draining && let Some(failed) = self.versions.failed(failure.reason, step == Step::GiveUp) {
            let message = format!(
                "{} failed its probation ({}: {}), so the previous version is back",
                failed.digest().unwrap_or_default(),
                failure.reason,
                failure.message
            );
            let digest = self.version().digest().unwrap_or_default().to_owned();
            self.emit(EventKind::RolledBack { digest, message });
            self.follow_version();
            return Step::Continue(Duration::ZERO);
        }
        if failure.reason == Reason::Conflict && self.lanes.pacing(lane).failures() == PERSISTENT_CONFLICTS {
            self.emit(EventKind::warning(format!(
                "state conflicts persist ({PERSISTENT_CONFLICTS} in a row); give each lane keys of its own, or set \
                 limit = 1"
            )));
        }
        if step != Step::GiveUp {
            return step;
        }

        self.give_up(now, failure);
        if self.give_up_action() != Some(OnGiveUp::Restart) || self.settings().schedule.is_some() {
            return Step::GiveUp;
        }
        let pacing = self.lanes.pacing(lane);
        pacing.carry_on();
        Step::Continue(pacing.wait_after(&rules, setback))
    }

    fn give_up(&mut self, now: Moment, failure: &Failure) {
        let settings = self.settings();
        let (is_fatal, is_scheduled) = (failure.reason == Reason::Fatal, settings.schedule.is_some());
        let why = if is_fatal {
            format!("the handler reported a fatal failure: {}", failure.message)
        } else {
            format!("reached max-failures ({} in a row); the last was: {}", settings.max_failures, failure.message)
        };
        let action = match settings.give_up_action() {
            OnGiveUp::Restart if is_fatal && !is_scheduled => OnGiveUp::Stop,
            action => action,
        };
        if action != OnGiveUp::Restart {
            self.cutoff = self.cutoff.min(now.limited_by(self.host.graceful_shutdown_timeout));
            self.close();
        } else if is_scheduled || self.gave_up.is_none() {
            self.emit(EventKind::GaveUp { message: why.clone() });
            self.discard_idle_lanes();
        }
        self.gave_up = Some(GaveUp { why, action });
    }
}
