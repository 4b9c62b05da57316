//! A script's time: the clocks that a plugin reads, the recorded steps that it is held to, and what computing costs.

use std::time::Duration;

use jiff::Timestamp;

use super::{Opening, Readings, Script};
use crate::clock::Moment;
use crate::outcome::Reason;
use crate::scenario::{PollableKind, PollableName, PollableNames, Scenario, Step, StepKind};
use crate::supervisor::IterationClock;

/// Computing takes no virtual time, so that runs are alike, until an iteration has done this many milliseconds of it.
const FREE_TICKS: u64 = 1000;
const TICK: Duration = Duration::from_millis(1);
/// Each reading of a clock is this much later than the last, or a plugin that waits by reading it would never end.
const READING_NANOS: u64 = 1000;
/// A changed plugin gets a recorded reading of the wall clock if its own time is this near.
const NEAR_NANOS: u64 = 1_000_000_000;
/// A step that is this near a recorded kill may have come after its deadline.
const KILL_MARGIN: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct StepCursor {
    is_past_recording: bool,
    set_up_readings: Readings,
    opening: Opening,
    /// For each kind, where to look for the next step.
    next: [usize; StepKind::WORDS.len()],
    /// Just past the latest step that has been taken.
    taken: usize,
    /// The recorded time that the plugin has come to. Virtual time catches up when it next waits.
    reached: Duration,
    pollables: PollableNames,
    last_wall: u64,
    monotonic: MonotonicClock,
    timer_clock: MonotonicClock,
    /// Milliseconds of computing in this iteration, since any recorded step.
    ticks: u64,
    /// Readings of clocks and waits that have had their recorded step, and that have found none.
    timings_taken: usize,
    timings_missed: usize,
    /// Those of the latter that came after the last recorded step.
    timings_beyond: usize,
}

/// Goes on from its last recorded reading, where there are no more.
#[derive(Default)]
struct MonotonicClock {
    start: u64,
    last: u64,
}

/// How a run's readings of clocks and its waits compare with the recorded ones.
#[derive(Clone, Copy)]
pub struct Alignment {
    /// How many more it opened with.
    pub extra_readings: Readings,
    /// How many of either have no match in the other.
    pub steps_astray: usize,
}

impl MonotonicClock {
    fn read(&mut self, recorded: Option<u64>, elapsed: u64) -> u64 {
        if let Some(recorded) = recorded {
            self.start = recorded.saturating_sub(elapsed);
        }
        let own = self.start.saturating_add(elapsed).max(self.last.saturating_add(READING_NANOS));
        self.last = recorded.unwrap_or(own).max(self.last);
        self.last
    }
}

impl StepCursor {
    pub fn new(set_up_readings: Readings) -> Self {
        Self { set_up_readings, ..Self::default() }
    }

    pub fn begin_iteration(&mut self, iteration: u64) {
        self.is_past_recording = iteration > 1;
        self.ticks = 0;
    }

    pub fn time(&self, elapsed: Duration) -> Duration {
        elapsed.max(self.reached)
    }

    /// Whether the plugin has made the last call that was recorded.
    pub fn has_made_all_calls(&self, scenario: &Scenario) -> bool {
        scenario.exact.steps.0.iter().skip(self.taken).all(|step| step.kind != StepKind::Call)
    }

    fn take<'a>(&mut self, steps: &'a [Step], kind: StepKind) -> Option<&'a Step> {
        self.opening.count(kind);
        if !self.opening.is_over && self.set_up_readings.take(kind) {
            return None;
        }
        let step = self.take_next(steps, kind);
        if is_timing(kind) {
            self.timings_taken += usize::from(step.is_some());
            self.timings_missed += usize::from(step.is_none());
            self.timings_beyond += usize::from(step.is_none() && self.taken >= steps.len());
        }
        step
    }

    /// The next step of this kind before the next call.
    fn take_next<'a>(&mut self, steps: &'a [Step], kind: StepKind) -> Option<&'a Step> {
        let next = &mut self.next[kind as usize];
        let ahead = steps.get(*next..).filter(|_| !self.is_past_recording)?;
        *next += ahead.iter().position(|step| step.kind == kind || step.kind == StepKind::Call).unwrap_or(ahead.len());
        let step = steps.get(*next).filter(|step| step.kind == kind)?;
        *next += 1;
        self.taken = self.taken.max(*next);
        if kind == StepKind::Call {
            self.next.fill(self.taken);
        }
        Some(step)
    }
}

impl Script {
    /// The value that was recorded for this step, if the plugin is held to it.
    pub fn step(&self, kind: StepKind) -> Option<u64> {
        let cursor = &mut self.progress.lock().cursor;
        if kind == StepKind::Call {
            cursor.pollables.count_call();
        }
        let step = cursor.take(&self.scenario.exact.steps.0, kind).filter(|_| self.options.follows_steps)?;
        cursor.reached = cursor.reached.max(step.at);
        cursor.ticks = 0;
        Some(step.value)
    }

    pub fn alignment(&self) -> Alignment {
        let (steps, cursor) = (&self.scenario.exact.steps.0, &self.progress.lock().cursor);
        let is_cut_short = self.awaits_recorded_kill() || self.scenario.recorded.as_ref().is_some_and(|end| end.cut);
        let unused = steps.iter().filter(|step| is_timing(step.kind)).count() - cursor.timings_taken;
        Alignment {
            extra_readings: cursor.opening.beyond(&Opening::of(steps)),
            steps_astray: unused + cursor.timings_missed - if is_cut_short { cursor.timings_beyond } else { 0 },
        }
    }

    /// In nanoseconds since 1970.
    pub fn wall_clock(&self) -> u64 {
        let now = {
            let cursor = &mut self.progress.lock().cursor;
            let start = u64::try_from(self.start.wall.as_nanosecond()).unwrap_or(u64::MAX);
            let own = start.saturating_add(nanos(cursor.time(self.elapsed())));
            let step = cursor.take(&self.scenario.exact.steps.0, StepKind::Wall);
            let step = step.filter(|step| self.options.follows_steps || step.value.abs_diff(own) < NEAR_NANOS);
            let after_last = cursor.last_wall.saturating_add(READING_NANOS);
            cursor.last_wall = step.map_or(own.max(after_last), |step| step.value);
            cursor.last_wall
        };
        self.trace(|| ("clock".into(), Timestamp::from_nanosecond(now.into()).unwrap_or_default().to_string()));
        now
    }

    /// Reads WASI's, or for [`StepKind::TimerClock`] that of the SDK's timers.
    pub fn monotonic_clock(&self, kind: StepKind) -> u64 {
        let recorded = self.step(kind);
        let cursor = &mut self.progress.lock().cursor;
        let elapsed = nanos(cursor.time(self.elapsed()));
        let clock = if kind == StepKind::TimerClock { &mut cursor.timer_clock } else { &mut cursor.monotonic };
        clock.read(recorded, elapsed)
    }

    pub fn name_pollable(&self, handle: u32, kind: PollableKind) {
        self.progress.lock().cursor.pollables.add(handle, kind);
    }

    /// The places in a poll's list of those that the step found ready, in its order.
    pub fn places_of(&self, step: &Step, handles: &[u32]) -> Vec<u32> {
        let cursor = &self.progress.lock().cursor;
        let names: Vec<_> = handles.iter().map(|handle| cursor.pollables.get(*handle)).collect();
        let mut places = Vec::new();
        for name in &step.ready {
            let place = (0..).zip(&names).find(|(place, other)| **other == Some(*name) && !places.contains(place));
            places.extend(place.map(|(place, _)| place));
        }
        let others = (0..names.len() as u32).rev().filter(|place| !places.contains(place));
        let kept: Vec<_> =
            others.filter(|place| names[*place as usize].is_none_or(PollableName::may_be_kept)).collect();
        places.extend(kept.into_iter().take(step.value as usize));
        places
    }

    /// Brings time up to where a wait begins, and gives the step that ended it.
    pub async fn begin_wait(&self, kind: StepKind, clock: &IterationClock) -> Option<&Step> {
        if !self.options.follows_steps {
            return None;
        }
        let reached = self.progress.lock().cursor.reached;
        self.advance_to(reached, clock).await;
        // The supervisor times a touch when the plugin next waits, which this one may not have to.
        tokio::task::yield_now().await;
        let cursor = &mut self.progress.lock().cursor;
        cursor.take(&self.scenario.exact.steps.0, kind).inspect(|_| cursor.ticks = 0)
    }

    /// Moves time on to a point that the recorded iteration lived to see.
    pub async fn advance_to(&self, recorded: Duration, clock: &IterationClock) {
        let ahead = whole_milliseconds(recorded).saturating_sub(self.elapsed());
        if ahead.is_zero() {
            return;
        }
        let ending = self.scenario.recorded.as_ref();
        let is_at_kill =
            ending.is_some_and(|end| end.reason == Reason::Watchdog && recorded + KILL_MARGIN >= end.took.0);
        if Moment::now() + ahead >= clock.due() && !is_at_kill {
            // It must have touched the watchdog in time that it spent computing.
            clock.touch_lately();
        }
        tokio::time::advance(ahead).await;
    }

    /// Is called after each millisecond for which the plugin computes.
    pub async fn charge_for_computing(&self, clock: &IterationClock) {
        let (ticks, is_spent) = {
            let cursor = &mut self.progress.lock().cursor;
            cursor.ticks += 1;
            (cursor.ticks, cursor.taken >= self.scenario.exact.steps.0.len())
        };
        let took = self.scenario.recorded.as_ref().map_or_default(|recorded| recorded.took.0);
        // This machine may be slower than the one that made the recording.
        let allowed = Duration::from_millis(FREE_TICKS).saturating_add(took.saturating_mul(4));
        if ticks > FREE_TICKS && is_spent && self.awaits_recorded_kill() {
            let until_due = clock.due().since(Moment::now()).min(took.saturating_sub(self.elapsed()));
            tokio::time::advance(whole_milliseconds(until_due) + TICK).await;
        } else if Duration::from_millis(ticks) > allowed {
            tokio::time::advance(TICK).await;
        }
    }

    pub(super) fn awaits_recorded_kill(&self) -> bool {
        let was_killed =
            |reason| matches!(reason, Reason::Watchdog | Reason::Deadline | Reason::Shutdown | Reason::LeaseLost);
        self.options.follows_steps
            && self.scenario.recorded.as_ref().is_some_and(|end| was_killed(end.reason) && !end.cut)
    }
}

fn is_timing(kind: StepKind) -> bool {
    matches!(kind, StepKind::Wall | StepKind::Monotonic | StepKind::Wait | StepKind::Poll)
}

pub fn whole_milliseconds(duration: Duration) -> Duration {
    /// Beyond any scenario, and within what Tokio's clock can add.
    const LONGEST: Duration = Duration::from_hours(24 * 365 * 20);
    Duration::from_millis(duration.min(LONGEST).as_millis() as u64)
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
