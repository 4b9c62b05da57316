//! What a loop is doing now, and why.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::driver::LoopSnapshot;
use super::record::{LaneRecord, RECENT, Tally};
use super::waits::WaitingFor;
use crate::clock::{Moment, Now};
use crate::config::OnGiveUp;
use crate::event::milliseconds;
use crate::fleet::{Hold, Throttle};
use crate::lifecycle::{Ending, NextStart, PastFailure, RunTally, View};
use crate::outcome::Reason;
use crate::text::Rounded;

/// A loop at one instant. It serialises as the API gives it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The loop's name.
    pub name: String,
    /// What it is doing.
    pub state: LoopState,
    /// The state in a sentence.
    pub detail: String,
    /// It has not given up, its latest iteration did not fail, and it can reach its fleet.
    pub healthy: bool,
    /// Whether it is paused, which lets running iterations finish.
    pub paused: bool,
    /// It has given up, and goes on trying.
    pub retrying: bool,
    /// How many lanes it has.
    pub lanes: u32,
    /// Lanes in an iteration.
    pub running: u32,
    /// Lanes that wait for a slot.
    pub deferred: u32,
    /// Iterations started in this process.
    pub iterations: u64,
    /// Those of them that failed.
    pub failures: u64,
    /// Failures in a row on the worst lane.
    pub consecutive_failures: u32,
    /// When an iteration last succeeded.
    pub last_success: Option<Timestamp>,
    /// The last failure, even if successes have followed.
    pub last_failure: Option<Arc<PastFailure>>,
    /// When the first failure since the last success ended.
    pub failing_since: Option<Timestamp>,
    /// When its next iteration is due, while it is waiting for that.
    pub waiting_until: Option<Timestamp>,
    /// The running iteration that started first.
    pub current: Option<CurrentIteration>,
    /// The setting of this name.
    #[serde(rename = "max_iteration_time_ms", serialize_with = "milliseconds")]
    pub max_iteration_time: Duration,
    /// Its limit, if it takes slots.
    pub throttle: Option<Throttle>,
    /// The digest of its plugin.
    pub digest: Option<String>,
    #[serde(skip)]
    pub(crate) tally: Tally,
    #[serde(skip)]
    pub(crate) runs: Option<RunTally>,
    #[serde(skip)]
    pub(crate) is_flapping: bool,
    #[serde(skip)]
    pub(crate) is_on_probation: bool,
    #[serde(skip)]
    pub(crate) stalled_since: Option<Timestamp>,
    /// The digest of the code that was.
    #[serde(skip)]
    pub(crate) rolled_back: Option<String>,
}

/// What a loop is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LoopState {
    /// An iteration runs, or is about to.
    Running,
    /// It waits for a time.
    Waiting,
    /// It waits for the fleet.
    Deferred,
    /// Another host runs this singleton.
    StandingBy,
    /// It starts nothing until it is resumed.
    Paused,
    /// It has ended without giving up.
    Finished,
    /// It has given up, and has neither been resumed from a stop nor succeeded since.
    GaveUp,
}

impl LoopState {
    /// The name in the API and in metrics, such as `standing-by`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Deferred => "deferred",
            Self::StandingBy => "standing-by",
            Self::Paused => "paused",
            Self::Finished => "finished",
            Self::GaveUp => "gave-up",
        }
    }
}

/// An iteration that is running.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CurrentIteration {
    /// Its number.
    pub iteration: u64,
    /// Its lane.
    pub lane: u32,
    /// How long it has run.
    #[serde(rename = "running_ms", serialize_with = "milliseconds")]
    pub running: Duration,
    /// How long ago it started or last touched the watchdog.
    #[serde(rename = "since_touch_ms", serialize_with = "milliseconds")]
    pub since_touch: Duration,
    /// How long it may go without a touch. Zero is off.
    #[serde(rename = "watchdog_ms", serialize_with = "milliseconds")]
    pub watchdog: Duration,
    /// `None` while it computes.
    pub waiting_for: Option<WaitingFor>,
}

#[derive(Debug, Serialize)]
pub struct RecentIteration {
    pub ended: Option<Timestamp>,
    pub duration_ms: f32,
    pub outcome: &'static str,
}

impl Status {
    pub(super) fn new(
        now: Now,
        LoopSnapshot { view, settings, digest, records }: LoopSnapshot,
        iterations: u64,
    ) -> Self {
        let mut tally = Tally::default();
        records.iter().for_each(|record| tally.add(&record.history.lock().tally));
        let running = || records.iter().filter(|record| record.clock.started.get() != Moment::ZERO);
        let first = running().min_by_key(|record| record.clock.started.get());
        let current = first.and_then(|record| current_iteration(now.moment, record));
        let hold = view.throttle.as_ref().and_then(|throttle| throttle.held_back);
        let away_since = view.throttle.as_ref().and_then(|throttle| throttle.away_since);
        let next_start = view.next_start.map(|next| match next {
            NextStart::AfterWait(moment) => now.wall_at(moment).unwrap_or(Timestamp::MAX),
            NextStart::Scheduled(time) => time,
        });

        let (activity, doing) = describe(now.wall, &view, current.as_ref(), next_start);
        let retrying = view.gave_up.as_ref().is_some_and(|gave_up| gave_up.action == OnGiveUp::Restart);
        let (state, detail) = match &view.gave_up {
            Some(gave_up) if retrying && activity == LoopState::Paused => {
                (LoopState::GaveUp, format!("{}; it is paused", gave_up.why))
            }
            Some(gave_up) if retrying && current.is_some() => {
                (LoopState::GaveUp, format!("{}; it goes on trying: {doing}", gave_up.why))
            }
            Some(gave_up) if retrying => (LoopState::GaveUp, format!("{}; it goes on trying", gave_up.why)),
            Some(gave_up) => (LoopState::GaveUp, gave_up.why.clone()),
            None => (activity, doing),
        };
        // A standby's own failures are past, and the holder answers for the loop.
        let (is_standby, is_stalled) =
            (activity == LoopState::StandingBy, hold.is_some_and(Hold::is_outage) && !view.paused);
        let is_active = view.ending.is_none() && !view.paused && !is_standby;
        Self {
            name: settings.name.clone(),
            state,
            detail,
            healthy: view.gave_up.is_none() && (is_standby || !view.health.latest_failed) && !is_stalled,
            paused: view.paused,
            retrying,
            lanes: settings.lanes(),
            running: running().count() as u32,
            deferred: view.deferred,
            iterations,
            failures: tally.failures.iter().sum(),
            consecutive_failures: if is_standby { 0 } else { view.health.consecutive_failures },
            last_success: tally.last_success.and_then(|moment| now.wall_at(moment)).max(view.health.last_success),
            last_failure: view.health.last_failure,
            failing_since: view.health.failing_since.filter(|_| !is_standby),
            waiting_until: next_start.filter(|_| activity == LoopState::Waiting),
            current,
            max_iteration_time: settings.max_iteration_time,
            throttle: view.throttle,
            digest,
            tally,
            runs: view.runs,
            is_flapping: is_active && view.flaps.is_flapping(iterations, now.moment),
            is_on_probation: view.is_on_probation,
            stalled_since: away_since.and_then(|since| now.wall_at(since)),
            rolled_back: view.barred,
        }
    }
}

pub fn recent(now: Now, records: &[Arc<LaneRecord>]) -> Vec<RecentIteration> {
    let mut all = Vec::new();
    records.iter().for_each(|record| all.extend(record.history.lock().recent.iter().copied()));
    all.sort_by_key(|past| past.end);
    let latest = all.drain(all.len().saturating_sub(RECENT)..).map(|past| RecentIteration {
        ended: now.wall_at(past.end),
        duration_ms: past.seconds * 1e3,
        outcome: past.failure.map_or("success", Reason::as_str),
    });
    latest.collect()
}

fn current_iteration(now: Moment, LaneRecord { clock, .. }: &LaneRecord) -> Option<CurrentIteration> {
    let started = Some(clock.started.get()).filter(|started| *started != Moment::ZERO)?;
    Some(CurrentIteration {
        iteration: clock.iteration(),
        lane: clock.lane,
        running: now.since(started),
        since_touch: now.since(clock.touched.get()),
        watchdog: clock.watchdog(),
        waiting_for: clock.waiting_for(now),
    })
}

/// What the loop is doing, whether or not it has given up.
fn describe(
    now: Timestamp,
    view: &View,
    current: Option<&CurrentIteration>,
    next_start: Option<Timestamp>,
) -> (LoopState, String) {
    if let Some(ending) = &view.ending {
        let why = match ending {
            Ending::Finished => "its work is done",
            Ending::LastFailed(_) => "reached max-iterations with a failure",
            _ => "drained",
        };
        return (LoopState::Finished, why.into());
    }
    if let Some(current) = current {
        let touch = if current.since_touch < current.running {
            format!("last touched {} ago", Rounded(current.since_touch))
        } else {
            "not touched yet".into()
        };
        let waiting = current.waiting_for.as_ref().map_or_default(|waiting| format!(", {waiting}"));
        return (
            LoopState::Running,
            format!("iteration {} for {}, {touch}{waiting}", current.iteration, Rounded(current.running)),
        );
    }
    let (limit, hold) = view.throttle.as_ref().map_or((0, None), |throttle| (throttle.limit, throttle.held_back));
    let holder = view.throttle.as_ref().and_then(|throttle| throttle.holder.as_deref());
    match (hold, next_start) {
        _ if view.paused => (LoopState::Paused, "until it is resumed".into()),
        (Some(Hold::StandingBy), _) => {
            (LoopState::StandingBy, format!("{} runs this singleton", holder.unwrap_or("another host")))
        }
        _ if let Some(holder) = holder => (LoopState::Waiting, format!("{holder} is making a run")),
        _ if view.deferred > 0 => {
            let why = match hold {
                Some(Hold::BudgetSpent) => "db-time-budget is spent until the next window".into(),
                Some(Hold::RateReached) => "as many iterations have started as its rate allows".into(),
                Some(Hold::RedisAway) => "Redis cannot be reached".into(),
                Some(Hold::RedisNew) => "Redis is new to this loop, so nothing is granted for one lease".into(),
                Some(Hold::PostgresAway) => "the fleet's Postgres cannot be reached".into(),
                Some(Hold::PostgresNew) => {
                    "Postgres has lost this loop's slots, so none is granted for one lease".into()
                }
                _ => format!("for a slot under the limit of {limit}"),
            };
            (LoopState::Deferred, why)
        }
        (_, Some(until)) => {
            let left = Rounded(until.duration_since(now).try_into().unwrap_or_default());
            let why = if view.health.consecutive_failures > 0 { ", after a failure" } else { "" };
            (LoopState::Waiting, format!("until {until:.0} (in {left}){why}"))
        }
        (_, None) => (LoopState::Running, "between iterations".into()),
    }
}
