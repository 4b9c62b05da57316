//! What a loop is doing now, and why.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::handle::{Ending, Running};
use super::record::{Activity, LaneRecord, PastFailure, RECENT, Tally};
use crate::clock::Moment;
use crate::fleet::{GateView, Hold};
use crate::outcome::Reason;
use crate::text::Rounded;

#[derive(Debug, Serialize)]
pub struct Status {
    pub name: String,
    pub state: State,
    /// The state in a sentence.
    pub detail: String,
    pub healthy: bool,
    pub paused: bool,
    pub lanes: u32,
    pub running: u32,
    pub deferred: u32,
    pub iterations: u64,
    pub failures: u64,
    pub consecutive_failures: u32,
    pub last_success: Option<Timestamp>,
    pub last_failure: Option<Arc<PastFailure>>,
    pub waiting_until: Option<Timestamp>,
    /// The running iteration that started first.
    pub current: Option<Current>,
    pub max_iteration_time_ms: f64,
    pub throttle: Option<GateView>,
    #[serde(skip)]
    pub tally: Tally,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Running,
    Waiting,
    Deferred,
    StandingBy,
    Paused,
    Finished,
    GaveUp,
}

#[derive(Debug, Serialize)]
pub struct Current {
    pub iteration: u64,
    pub lane: u32,
    #[serde(rename = "running_ms", serialize_with = "crate::event::milliseconds")]
    pub running: Duration,
    #[serde(rename = "since_touch_ms", serialize_with = "crate::event::milliseconds")]
    pub since_touch: Duration,
    #[serde(rename = "watchdog_ms", serialize_with = "crate::event::milliseconds")]
    pub watchdog: Duration,
}

#[derive(Debug, Serialize)]
pub struct Recent {
    pub ended: Option<Timestamp>,
    pub duration_ms: f32,
    pub outcome: &'static str,
}

impl Running {
    pub(crate) fn status(&self) -> Status {
        let (orders, _) = self.shared.control.orders();
        let mut lanes = Census::default();
        self.shared.lanes.lock().iter().for_each(|lane| lanes.count(lane));
        let throttle = orders.gate.as_ref().map(|gate| gate.view());
        let (state, detail) = match (&orders.gave_up, self.ending()) {
            (Some(why), _) => (State::GaveUp, why.to_string()),
            (None, Some(Ending::Finished)) => (State::Finished, "its work is done".into()),
            (None, Some(Ending::LastFailed(_))) => (State::Finished, "reached max-iterations with a failure".into()),
            (None, Some(_)) => (State::Finished, "drained".into()),
            (None, None) => lanes.describe(orders.paused, throttle.as_ref()),
        };
        Status {
            name: orders.settings.name.clone(),
            state,
            detail,
            healthy: state != State::GaveUp && !self.shared.last.latest_failed(),
            paused: orders.paused,
            lanes: orders.settings.lanes(),
            running: lanes.running,
            deferred: lanes.deferred,
            iterations: self.shared.control.iterations(),
            failures: lanes.tally.failures.iter().sum(),
            consecutive_failures: lanes.tally.failures_in_a_row,
            last_success: lanes.tally.last_success.and_then(Moment::on_wall_clock),
            last_failure: self.shared.last.failure(),
            waiting_until: lanes.waiting_until.filter(|_| state == State::Waiting),
            current: lanes.oldest,
            max_iteration_time_ms: orders.settings.max_iteration_time.as_secs_f64() * 1e3,
            throttle,
            tally: lanes.tally,
        }
    }

    /// The latest iterations over all lanes, oldest first.
    pub(crate) fn recent(&self) -> Vec<Recent> {
        let mut all = Vec::new();
        self.shared.lanes.lock().iter().for_each(|lane| all.extend(lane.history.lock().recent.iter().copied()));
        all.sort_by_key(|past| past.end);
        let latest = all.drain(all.len().saturating_sub(RECENT)..).map(|past| Recent {
            ended: past.end.on_wall_clock(),
            duration_ms: past.seconds * 1e3,
            outcome: past.failure.map_or("success", Reason::as_str),
        });
        latest.collect()
    }

    /// Whether a handler is still running this long after it should have been stopped.
    pub(crate) fn is_overdue_by(&self, margin: Duration) -> bool {
        let now = Moment::now();
        self.shared.lanes.lock().iter().any(|lane| lane.watch.is_called() && now > lane.watch.due() + margin)
    }
}

#[derive(Default)]
struct Census {
    tally: Tally,
    running: u32,
    deferred: u32,
    oldest: Option<Current>,
    waiting_until: Option<Timestamp>,
}

impl Census {
    fn count(&mut self, lane: &LaneRecord) {
        let (history, watch, now) = (lane.history.lock(), &lane.watch, Moment::now());
        self.tally.add(&history.tally);
        let started = watch.started.get();
        let until = match history.activity {
            _ if started != Moment::ZERO => {
                self.running += 1;
                let running = now.since(started);
                if self.oldest.as_ref().is_none_or(|oldest| running > oldest.running) {
                    let since_touch = now.since(watch.touched.get());
                    self.oldest = Some(Current {
                        iteration: watch.iteration(),
                        lane: watch.lane,
                        running,
                        since_touch,
                        watchdog: watch.watchdog(),
                    });
                }
                None
            }
            Activity::Waiting(until) if until > now => until.on_wall_clock().or(Some(Timestamp::MAX)),
            Activity::Scheduled(until) => until.or(Some(Timestamp::MAX)),
            Activity::Deferred => {
                self.deferred += 1;
                None
            }
            Activity::Waiting(_) | Activity::Busy | Activity::Paused | Activity::Ended => None,
        };
        self.waiting_until = self.waiting_until.into_iter().chain(until).min();
    }

    fn describe(&self, paused: bool, gate: Option<&GateView>) -> (State, String) {
        if let Some(current) = self.oldest.as_ref() {
            let (running, touched) = (Rounded(current.running), Rounded(current.since_touch));
            let touch = if current.since_touch < current.running {
                format!("last touched {touched} ago")
            } else {
                "not touched yet".into()
            };
            return (State::Running, format!("iteration {} for {running}, {touch}", current.iteration));
        }
        match (gate.and_then(|gate| gate.held_back), self.waiting_until) {
            _ if paused => (State::Paused, "until it is resumed".into()),
            (Some(Hold::StandingBy), _) => (State::StandingBy, "another host runs this singleton".into()),
            (hold, _) if self.deferred > 0 => (
                State::Deferred,
                match hold {
                    Some(Hold::BudgetSpent) => "db-time-budget is spent until the next window".into(),
                    Some(Hold::RedisAway) => "Redis cannot be reached".into(),
                    Some(Hold::RedisNew) => "Redis is new to this loop, so nothing is granted for one lease".into(),
                    _ => format!("for a slot under the limit of {}", gate.map_or(0, |gate| gate.limit)),
                },
            ),
            (_, Some(until)) => {
                let left = Rounded(until.duration_since(Timestamp::now()).try_into().unwrap_or_default());
                let why = if self.tally.failures_in_a_row > 0 { ", after a failure" } else { "" };
                (State::Waiting, format!("until {until:.0} (in {left}){why}"))
            }
            (_, None) => (State::Running, "between iterations".into()),
        }
    }
}
