//! What each lane is doing, indexed so that no step costs more with more lanes.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use crate::clock::Moment;
use crate::policy::pacing::Pacing;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It waits for the schedule, or for `wait-time` to pass since its last iteration, if it has had one.
    Resting {
        since: Option<Moment>,
    },
    /// It goes on at this moment, as part of the same run.
    Waiting {
        until: Moment,
    },
    /// It goes on as soon as a pause and the fleet allow.
    Ready,
    Running {
        has_slot: bool,
    },
    Done,
    /// The loop now has fewer lanes.
    Unused,
}

#[derive(Default)]
pub struct Lanes {
    all: Vec<LaneState>,
    /// How many the settings ask for.
    count: u32,
    /// `None` under a schedule.
    wait_time: Option<Duration>,
    timers: BTreeSet<(Moment, u32)>,
    /// Failures in a row, of the lanes that have any.
    streaks: BTreeSet<(u32, u32)>,
    /// In order of arrival.
    ready: VecDeque<u32>,
    running: u32,
    running_without_slot: u32,
    done: u32,
    /// Every lane has had the last wake-up, and none has started since, so another would change nothing.
    is_all_woken: bool,
}

struct LaneState {
    activity: Activity,
    pacing: Pacing,
    /// A wake-up has come since its last iteration started.
    is_woken: bool,
}

impl Lanes {
    /// Adds or retires lanes, and applies a new `wait-time` to the waits that are under way.
    pub fn configure(&mut self, count: u32, wait_time: Option<Duration>) {
        let total = self.all.len().max(count as usize);
        self.all.reserve_exact(total - self.all.len());
        self.all.resize_with(total, || LaneState {
            activity: Activity::Unused,
            pacing: Pacing::default(),
            is_woken: false,
        });
        self.count = count;
        self.is_all_woken = false;
        self.wait_time = wait_time;
        self.ready.retain(|lane| *lane < count);
        for (number, lane) in (0..).zip(&mut self.all) {
            lane.activity = match lane.activity {
                running @ Activity::Running { .. } => running,
                _ if number >= count => Activity::Unused,
                Activity::Unused => Activity::Resting { since: None },
                unchanged => unchanged,
            };
        }
        self.timers = (0..count).filter_map(|lane| Some((self.timer(self.activity(lane))?, lane))).collect();
        self.done = (0..count).filter(|lane| self.activity(*lane) == Activity::Done).count() as u32;
    }

    pub fn activity(&self, lane: u32) -> Activity {
        self.all[lane as usize].activity
    }

    pub fn failures(&self, lane: u32) -> u32 {
        self.all[lane as usize].pacing.failures()
    }

    pub fn pace<T>(&mut self, lane: u32, step: impl FnOnce(&mut Pacing) -> T) -> T {
        self.streaks.remove(&(self.failures(lane), lane));
        let outcome = step(&mut self.all[lane as usize].pacing);
        self.streaks.extend(Some((self.failures(lane), lane)).filter(|(failures, _)| *failures > 0));
        outcome
    }

    pub fn set(&mut self, lane: u32, activity: Activity) {
        let is_woken = &mut self.all[lane as usize].is_woken;
        let activity = match activity {
            _ if lane >= self.count => Activity::Unused,
            Activity::Resting { .. } if *is_woken && self.wait_time.is_some() => Activity::Ready,
            Activity::Running { .. } => {
                *is_woken = false;
                self.is_all_woken = false;
                activity
            }
            _ => activity,
        };
        let before = std::mem::replace(&mut self.all[lane as usize].activity, activity);
        if let Some(moment) = self.timer(before) {
            self.timers.remove(&(moment, lane));
        }
        match before {
            Activity::Ready if self.ready.front() == Some(&lane) => drop(self.ready.pop_front()),
            Activity::Ready => self.ready.retain(|ready| *ready != lane),
            Activity::Running { has_slot } => {
                self.running -= 1;
                self.running_without_slot -= u32::from(!has_slot);
            }
            Activity::Done => self.done -= 1,
            _ => {}
        }
        self.timers.extend(self.timer(activity).map(|moment| (moment, lane)));
        match activity {
            Activity::Ready => self.ready.push_back(lane),
            Activity::Running { has_slot } => {
                self.running += 1;
                self.running_without_slot += u32::from(!has_slot);
            }
            Activity::Done => self.done += 1,
            _ => {}
        }
    }

    /// Ends each lane's `wait-time`, or spares it the one that its iteration leads to. Other waits run their course.
    pub fn wake_up(&mut self) {
        if self.wait_time.is_none() || std::mem::replace(&mut self.is_all_woken, true) {
            return;
        }
        for lane in 0..self.count {
            self.all[lane as usize].is_woken = true;
            if let Activity::Resting { .. } = self.activity(lane) {
                self.set(lane, Activity::Ready);
            }
        }
    }

    /// Ends the waits that are over by `moment`.
    pub fn wake_until(&mut self, moment: Moment) {
        while self.next_timer().is_some_and(|timer| timer <= moment) {
            self.wake_next();
        }
    }

    /// Ends the wait that would end first.
    pub fn wake_next(&mut self) {
        if let Some(&(_, lane)) = self.timers.first() {
            self.set(lane, Activity::Ready);
        }
    }

    pub fn forget_failures(&mut self) {
        self.all.iter_mut().for_each(|lane| lane.pacing = Pacing::default());
        self.streaks.clear();
    }

    pub fn next_timer(&self) -> Option<Moment> {
        self.timers.first().map(|(moment, _)| *moment)
    }

    pub fn first_ready(&self) -> Option<u32> {
        self.ready.front().copied()
    }

    pub fn ready(&self) -> u32 {
        self.ready.len() as u32
    }

    pub fn running(&self) -> u32 {
        self.running
    }

    pub fn running_without_slot(&self) -> u32 {
        self.running_without_slot
    }

    pub fn are_all_done(&self) -> bool {
        self.done == self.count
    }

    pub fn idle(&self) -> impl Iterator<Item = u32> {
        (0..self.all.len() as u32).filter(|lane| !matches!(self.activity(*lane), Activity::Running { .. }))
    }

    /// The failures in a row of the worst lane.
    pub fn longest_streak(&self) -> u32 {
        self.streaks.last().map_or(0, |(failures, _)| *failures)
    }

    fn timer(&self, activity: Activity) -> Option<Moment> {
        match activity {
            Activity::Resting { since } => self.wait_time.map(|wait| since.map_or(Moment::ZERO, |since| since + wait)),
            Activity::Waiting { until } => Some(until),
            _ => None,
        }
    }
}
