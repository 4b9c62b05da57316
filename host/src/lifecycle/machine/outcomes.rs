//! What follows from the end of an iteration: a wait, a rollback, or giving up.

use std::time::Duration;

use super::{LoopMachine, Phase};
use crate::clock::{Moment, Now};
use crate::config::OnGiveUp;
use crate::event::{EventKind, RunOutcome};
use crate::lifecycle::lanes::Activity;
use crate::lifecycle::messages::GaveUp;
use crate::lifecycle::{Action, EndedIteration, PastFailure, Version};
use crate::outcome::{Failure, Reason};
use crate::policy::pacing::{FailureContext, Step};

/// Conflicts in a row that earn a word of advice.
const PERSISTENT_CONFLICTS: u32 = 10;

impl<V: Version> LoopMachine<V> {
    pub(super) fn on_ended(&mut self, now: Now, ended: EndedIteration<V>) {
        let EndedIteration { permit, outcome, end, retry_after, was_told_to_stop } = ended;
        if permit.has_slot {
            self.membership.release_slot();
        }
        let step = match outcome {
            Ok(next) => {
                let step = self.lanes.pace(permit.lane, |pacing| pacing.succeeded(next));
                self.versions.succeeded(&permit.version);
                self.record_success(now);
                step
            }
            Err(failure) => {
                self.record_failure(
                    now.moment,
                    PastFailure { at: now.wall, iteration: permit.number, failure: failure.clone() },
                    permit.scheduled_for,
                );
                if let Phase::Closing { has_cut_off, .. } = &mut self.phase {
                    *has_cut_off |= failure.reason == Reason::Shutdown;
                }
                // A failure of a version that has been replaced says nothing about its successor.
                let is_current = permit.deployment == self.versions.deployment();
                let step = if is_current {
                    self.on_failure(now.moment, permit.lane, &failure, retry_after)
                } else {
                    Step::Continue(retry_after)
                };
                self.note_health();
                step
            }
        };
        let activity = match step {
            Step::Continue(wait) => Activity::Waiting { until: end + wait },
            Step::Done => Activity::Done,
            Step::Rest | Step::GiveUp => Activity::Resting { since: Some(end) },
        };
        self.lanes.set(permit.lane, activity);
        if permit.scheduled_for.is_some()
            && let Some((outcome, message)) = self.end_of_run(step, was_told_to_stop)
        {
            self.with_runs(now, |runs, context| runs.end(context, outcome, &message));
        }
        if permit.deployment != self.versions.deployment() || self.gave_up.is_some() || step == Step::Done {
            self.actions.push_back(Action::Discard { lane: permit.lane });
        }
    }

    /// How a run ends with this step, if it does.
    fn end_of_run(&self, step: Step, was_told_to_stop: bool) -> Option<(RunOutcome, String)> {
        match step {
            Step::GiveUp => Some((RunOutcome::GaveUp, self.gave_up.as_ref()?.why.clone())),
            Step::Rest | Step::Done if was_told_to_stop => {
                Some((RunOutcome::Interrupted, "its handler was told to stop".into()))
            }
            Step::Rest | Step::Done => Some((RunOutcome::Success, String::new())),
            // Other lanes run beside a run only if a reload took the schedule away for a time.
            Step::Continue(_) if self.lanes.running() > 0 => {
                Some((RunOutcome::Interrupted, "its loop lost its schedule".into()))
            }
            Step::Continue(_) => None,
        }
    }

    fn on_failure(&mut self, now: Moment, lane: u32, failure: &Failure, retry_after: Duration) -> Step {
        let (rules, draining) = (self.settings().pacing(), self.is_stop_requested());
        let context = FailureContext { reason: failure.reason, retry_after, draining, jitter: self.random.f64() };
        let step = self.lanes.pace(lane, |pacing| pacing.failed(&rules, context));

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
        if failure.reason == Reason::Conflict && self.lanes.failures(lane) == PERSISTENT_CONFLICTS {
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
        self.lanes.pace(lane, |pacing| {
            pacing.carry_on();
            Step::Continue(pacing.wait_after(&rules, context))
        })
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
