//! What the machine has the journal remember, and what it takes over from an earlier process.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{LoopMachine, Phase};
use crate::clock::{Moment, Now};
use crate::config::OnGiveUp;
use crate::event::EventKind;
use crate::lifecycle::messages::GaveUp;
use crate::lifecycle::{Action, Health, Note, PastFailure, SavedLoopState, Version};
use crate::outcome::Reason;
use crate::policy::flapping::FlapHistory;

/// How far behind the journal's last success may be, while nothing fails.
const SUCCESS_PERIOD: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct HealthRecord {
    last_success: Option<Timestamp>,
    last_failure: Option<Arc<PastFailure>>,
    /// `None` unless the latest iteration failed.
    failing_since: Option<Timestamp>,
    pub flaps: FlapHistory,
    /// Failures in a row that an earlier process saw. They are shown, and count toward nothing.
    pub earlier_failures: u32,
    /// Until then the journal need not hear of a success. `None` means that it wants the next.
    success_noted_until: Option<Moment>,
    has_any_outcome: bool,
}

/// The digests that the journal was last told.
#[derive(Default)]
pub struct NotedVersions {
    passed: Option<String>,
    barred: Option<String>,
}

impl HealthRecord {
    /// The last failure, unless a success has followed it.
    pub fn current_failure(&self) -> Option<&Arc<PastFailure>> {
        self.last_failure.as_ref().filter(|_| self.failing_since.is_some() && self.has_any_outcome)
    }

    pub fn wants_success(&self) -> bool {
        self.success_noted_until.is_none()
    }

    pub fn report_due(&self) -> Option<Moment> {
        self.success_noted_until
    }

    /// Moves on to `now`, and says whether the journal has just come to want a success.
    pub fn becomes_due(&mut self, now: Moment) -> bool {
        let is_due = self.success_noted_until.is_some_and(|until| now >= until);
        self.success_noted_until = self.success_noted_until.filter(|_| !is_due);
        is_due
    }
}

impl<V: Version> LoopMachine<V> {
    pub(super) fn recall(&mut self, SavedLoopState { health, paused, passed, rolled_back, .. }: SavedLoopState) {
        if self.health.has_any_outcome {
            return;
        }
        if self.phase == Phase::Unstarted {
            self.paused = paused;
        }
        self.gave_up = health.gave_up.map(|why| GaveUp { why, action: OnGiveUp::Restart });
        self.health.last_success = health.last_success;
        let last_failed = health.last_failure.as_ref().filter(|_| health.latest_failed).map(|last| last.at);
        self.health.failing_since = health.failing_since.or(last_failed);
        self.health.last_failure = health.last_failure;
        self.health.earlier_failures = health.consecutive_failures;
        self.noted.barred.clone_from(&rolled_back);
        self.versions.recall(passed.as_deref(), rolled_back);
    }

    pub(super) fn record_success(&mut self, now: Now) {
        self.health.has_any_outcome = true;
        self.mark_healthy(now.wall);
        if self.health.wants_success() {
            self.health.success_noted_until = Some(now.moment + SUCCESS_PERIOD);
            self.note_health();
        }
    }

    pub(super) fn record_failure(&mut self, now: Moment, failure: PastFailure, scheduled_for: Option<Timestamp>) {
        let failure = Arc::new(failure);
        self.revision += 1;
        self.health.has_any_outcome = true;
        // Lanes that share a key meet conflicts as a matter of course.
        if self.health.failing_since.is_none() && failure.failure.reason != Reason::Conflict {
            self.health.flaps.add(failure.iteration, now);
        }
        self.health.failing_since.get_or_insert(failure.at);
        self.health.success_noted_until = None;
        self.health.last_failure = Some(failure.clone());
        self.actions.push_back(Action::Note(Note::Failure { failure, scheduled_for }));
    }

    /// A run that succeeds on any host mends a scheduled loop on all, since this one may not get another for days.
    pub(super) fn follow_other_hosts(&mut self) {
        let last_failure = self.health.last_failure.as_ref().map(|last| last.at);
        let last_known = self.health.last_success.max(last_failure);
        if let Some(success) = self.runs.last_success().filter(|success| Some(*success) > last_known) {
            self.mark_healthy(success);
            self.lanes.forget_failures();
        }
    }

    pub(super) fn note_health(&mut self) {
        self.actions.push_back(Action::Note(Note::Health(self.health())));
    }

    pub(super) fn note_versions(&mut self) {
        if let Some(passed) =
            self.versions.last_passed().filter(|passed| passed.digest() != self.noted.passed.as_deref())
        {
            self.noted.passed = passed.digest().map(str::to_owned);
            self.actions.push_back(Action::KeepPassed(passed.clone()));
        }
        if self.versions.barred() != self.noted.barred.as_deref() {
            self.noted.barred = self.versions.barred().map(str::to_owned);
            self.actions.push_back(Action::Note(Note::RolledBack(self.noted.barred.clone())));
        }
    }

    pub(super) fn health(&self) -> Health {
        Health {
            last_success: self.health.last_success,
            last_failure: self.health.last_failure.clone(),
            consecutive_failures: self.lanes.longest_streak().saturating_add(self.health.earlier_failures),
            latest_failed: self.health.failing_since.is_some(),
            failing_since: self.health.failing_since,
            gave_up: self.gave_up.as_ref().map(|gave_up| gave_up.why.clone()),
        }
    }

    fn mark_healthy(&mut self, success: Timestamp) {
        self.health.last_success = Some(success);
        self.health.failing_since = None;
        self.health.earlier_failures = 0;
        if self.give_up_action() == Some(OnGiveUp::Restart) {
            self.gave_up = None;
            self.emit(EventKind::info("it works again, after having given up"));
        }
    }
}
