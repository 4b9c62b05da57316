//! What the machine shows of itself.

use super::{Drain, LoopMachine, Phase};
use crate::config::OnGiveUp;
use crate::event::Started;
use crate::lifecycle::{NextStart, Signals, Stage, Version, View};

impl<V: Version> LoopMachine<V> {
    pub fn signals(&self) -> Signals {
        Signals {
            revision: self.revision,
            stop_requested: self.is_stop_requested(),
            cutoff: self.cutoff,
            slots_valid_until: self.membership.valid_until(),
        }
    }

    pub fn stage(&self) -> Stage {
        let is_active = matches!(self.phase, Phase::Active | Phase::Closing { .. });
        Stage {
            is_active,
            ending: self.ending(),
            wants_exit: self.give_up_action() == Some(OnGiveUp::Exit),
            is_disposable: !is_active && (self.disowned || self.drain == Some(Drain::Removed)),
        }
    }

    pub fn view(&self) -> View {
        let is_active = self.phase == Phase::Active;
        let scheduled = self.runs.next_time().filter(|_| self.settings().schedule.is_some());
        let next_start = self.lanes.next_timer().map(NextStart::AfterWait).or(scheduled.map(NextStart::Scheduled));
        View {
            ending: self.ending(),
            gave_up: self.gave_up.clone(),
            paused: self.paused,
            is_removed: self.drain == Some(Drain::Removed),
            deferred: self.lanes_due() + u32::from(is_active && self.runs.is_waiting_for_fleet(&self.membership)),
            next_start: next_start.filter(|_| is_active && self.lanes.running() == 0),
            health: self.health(),
            runs: self.settings().schedule.as_ref().map(|_| self.runs.tally()),
            throttle: self.membership.throttle().cloned(),
            barred: self.versions.barred().map(str::to_owned),
            is_on_probation: self.versions.is_on_probation(),
            flaps: self.health.flaps,
        }
    }
}

pub fn started(version: &impl Version) -> Started {
    let settings = version.settings();
    Started {
        digest: version.digest().map(str::to_owned),
        concurrency: settings.lanes(),
        max_failures: settings.max_failures,
        watchdog: version.watchdog(),
        max_iteration_time: settings.max_iteration_time,
        min_iteration_time: settings.min_iteration_time,
        wait_time: settings.wait_time,
        wait_time_after_fail: settings.pacing().first_wait_after_failure(),
        max_backoff: settings.max_backoff,
        schedule: settings.schedule.as_ref().map(ToString::to_string),
    }
}
