//! What is the matter with a loop, beside what it is doing.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::Severity;
use crate::fleet::Hold;
use crate::observe::{Notice, Notices};
use crate::supervisor::{LoopState, Status};

/// A loop that flaps is also failing once this many have failed in a row.
const FAILING_THROUGH_FLAPS: u32 = 3;
/// Missed runs count for this long, and beyond that until a run succeeds.
const MISSED_LATELY: Duration = Duration::from_hours(1);

/// A loop's status, with what the host makes of it.
#[derive(Serialize)]
pub struct LoopHealth {
    #[serde(flatten)]
    pub status: Status,
    pub severity: Severity,
    /// The gravest first.
    pub conditions: Vec<Condition>,
}

#[derive(Serialize)]
pub struct Condition {
    pub kind: ConditionKind,
    pub severity: Severity,
    pub since: Option<Timestamp>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConditionKind {
    GaveUp,
    Stalled,
    Failing,
    Flapping,
    RolledBack,
    ReloadRejected,
    MissedRuns,
    Throttled,
    Denied,
    Probation,
}

impl ConditionKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::GaveUp => "gave-up",
            Self::Stalled => "stalled",
            Self::Failing => "failing",
            Self::Flapping => "flapping",
            Self::RolledBack => "rolled-back",
            Self::ReloadRejected => "reload-rejected",
            Self::MissedRuns => "missed-runs",
            Self::Throttled => "throttled",
            Self::Denied => "denied",
            Self::Probation => "probation",
        }
    }

    /// As it follows a number of loops.
    pub(super) fn in_summary(self) -> &'static str {
        match self {
            Self::GaveUp => "gave up",
            Self::RolledBack => "rolled back",
            Self::ReloadRejected => "with a reload rejected",
            Self::MissedRuns => "missed runs",
            Self::Denied => "denied a call",
            Self::Probation => "on probation",
            other => other.as_str(),
        }
    }

    pub(super) fn severity(self) -> Severity {
        match self {
            Self::GaveUp | Self::Stalled | Self::Failing => Severity::Critical,
            Self::Probation => Severity::Ok,
            _ => Severity::Warning,
        }
    }
}

impl Serialize for ConditionKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl LoopHealth {
    pub fn new(now: Timestamp, status: Status, notices: &Notices) -> Self {
        let found = [
            gave_up(&status),
            stalled(&status),
            failing(&status),
            flapping(&status),
            rolled_back(&status, notices),
            notices.rejection.as_ref().map(|notice| of_notice(ConditionKind::ReloadRejected, notice)),
            missed_runs(now, &status),
            throttled(&status),
            notices.denials.last().map(|notice| of_notice(ConditionKind::Denied, notice)),
            status.is_on_probation.then(|| {
                condition(ConditionKind::Probation, None, "new code, which is rolled back if it fails".into())
            }),
        ];
        let conditions: Vec<_> = found.into_iter().flatten().collect();
        let severity = conditions.first().map_or(Severity::Ok, |gravest| gravest.severity);
        Self { status, severity, conditions }
    }

    /// Whether the text is in its name, or names its state or a condition, with spaces or with hyphens.
    pub fn matches(&self, filter: &str) -> bool {
        let (filter, status) = (filter.trim().to_lowercase(), &self.status);
        let word = filter.replace(' ', "-");
        let is_named = |name: &str| word.len() > 2 && name.starts_with(&word);
        let is_kind = |kind: ConditionKind| is_named(kind.as_str()) || kind.in_summary() == filter;
        status.name.to_lowercase().contains(&filter)
            || is_named(status.state.as_str())
            || (status.paused && is_named("paused"))
            || (self.severity > Severity::Ok && is_named("trouble"))
            || self.conditions.iter().any(|condition| is_kind(condition.kind))
    }
}

fn condition(kind: ConditionKind, since: Option<Timestamp>, message: String) -> Condition {
    Condition { kind, severity: kind.severity(), since, message }
}

fn of_notice(kind: ConditionKind, notice: &Notice) -> Condition {
    condition(kind, Some(notice.at), notice.message.clone())
}

fn gave_up(status: &Status) -> Option<Condition> {
    (status.state == LoopState::GaveUp)
        .then(|| condition(ConditionKind::GaveUp, status.failing_since, status.detail.clone()))
}

fn stalled(status: &Status) -> Option<Condition> {
    let hold = status.throttle.as_ref()?.held_back.filter(|hold| hold.is_outage() && !status.paused)?;
    let server = if hold == Hold::RedisAway { "Redis" } else { "the fleet's Postgres" };
    Some(condition(
        ConditionKind::Stalled,
        status.stalled_since,
        format!("{server} cannot be reached, so no iteration can start"),
    ))
}

fn failing(status: &Status) -> Option<Condition> {
    let (since, last) = (status.failing_since?, status.last_failure.as_ref()?);
    let is_flap = status.is_flapping && status.consecutive_failures < FAILING_THROUGH_FLAPS;
    let message = || {
        format!(
            "{} in a row; the last ({}): {}",
            status.consecutive_failures.max(1),
            last.failure.reason,
            last.failure.message
        )
    };
    (!is_flap && status.state != LoopState::GaveUp).then(|| condition(ConditionKind::Failing, Some(since), message()))
}

fn flapping(status: &Status) -> Option<Condition> {
    let last = &status.last_failure.as_ref().filter(|_| status.is_flapping)?.failure;
    Some(condition(
        ConditionKind::Flapping,
        None,
        format!("it fails now and then; the last ({}): {}", last.reason, last.message),
    ))
}

/// After a restart, only the digest is known.
fn rolled_back(status: &Status, notices: &Notices) -> Option<Condition> {
    let digest = status.rolled_back.as_ref().filter(|_| notices.is_source_barred)?;
    let notice = notices.versions.iter().rfind(|notice| notice.event == ConditionKind::RolledBack.as_str());
    let unexplained = || {
        condition(ConditionKind::RolledBack, None, format!("{digest} was rolled back, and the version before it runs"))
    };
    Some(notice.map_or_else(unexplained, |notice| of_notice(ConditionKind::RolledBack, notice)))
}

fn missed_runs(now: Timestamp, status: &Status) -> Option<Condition> {
    let (runs, last) = status.runs.and_then(|runs| Some((runs, runs.last_missed?)))?;
    let still_counts = now.duration_since(last).unsigned_abs() < MISSED_LATELY || status.last_success < Some(last);
    still_counts.then(|| condition(ConditionKind::MissedRuns, Some(last), format!("runs missed: {}", runs.missed)))
}

fn throttled(status: &Status) -> Option<Condition> {
    let throttle = status
        .throttle
        .as_ref()
        .filter(|throttle| throttle.limit < throttle.maximum || throttle.held_back == Some(Hold::BudgetSpent))?;
    let message = match throttle.limit < throttle.maximum {
        true => format!("its database is over budget, so its limit is {} of {}", throttle.limit, throttle.maximum),
        false => "db-time-budget is spent until the next window".into(),
    };
    Some(condition(ConditionKind::Throttled, None, message))
}
