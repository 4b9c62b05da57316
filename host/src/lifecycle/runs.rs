//! The runs of a loop with a schedule: when one is due, and whether it is this host's to make.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::clock::{Moment, Now};
use crate::config::LoopSettings;
use crate::fleet::{ClaimState, Membership};
use crate::policy::schedule::{Advice, MAX_LATENESS, Timetable};

/// How soon a trigger asks again while another host makes a run.
const TRIGGER_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Runs {
    /// In a shared fleet, where each run must be claimed: its lease.
    lease: Option<Duration>,
    timetable: Timetable,
    next_look: Moment,
    next_time: Option<Timestamp>,
    state: RunState,
}

#[derive(Clone, Copy, Default)]
enum RunState {
    #[default]
    None,
    /// With the ledger away, a claim may wait. It is worth making until its time is missed, or the next comes.
    Claiming {
        time: Timestamp,
        is_manual: bool,
        until: Moment,
    },
    /// A trigger's claim was refused.
    Refused {
        until: Moment,
    },
    Open {
        time: Timestamp,
    },
}

/// What else bears on whether a run starts.
#[derive(Clone, Copy)]
pub struct Circumstances {
    pub paused: bool,
    pub triggered: bool,
    pub is_running: bool,
}

impl Runs {
    pub fn new(lease: Option<Duration>) -> Self {
        Self { lease, ..Self::default() }
    }

    pub fn open_time(&self) -> Option<Timestamp> {
        if let RunState::Open { time } = self.state { Some(time) } else { None }
    }

    pub fn is_waiting_for_fleet(&self) -> bool {
        matches!(self.state, RunState::Claiming { .. } | RunState::Refused { .. })
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.next_time
    }

    pub fn wake_at(&self) -> Moment {
        match self.state {
            RunState::Claiming { until, .. } | RunState::Refused { until } => until.min(self.next_look),
            RunState::None | RunState::Open { .. } => self.next_look,
        }
    }

    /// Forgets the time being waited for, as when the schedule changes.
    pub fn reschedule(&mut self, membership: &mut Membership) {
        self.timetable.skip();
        self.next_look = Moment::ZERO;
        if self.is_waiting_for_fleet() {
            self.close(membership);
        }
    }

    pub fn close(&mut self, membership: &mut Membership) {
        self.state = RunState::None;
        membership.end_claim();
    }

    /// The scheduled time that has come since this was last asked.
    pub fn take_due(&mut self, now: Now, settings: &LoopSettings) -> Option<Timestamp> {
        let schedule = settings.schedule.as_ref().filter(|_| now.moment >= self.next_look)?;
        let mut due = None;
        loop {
            match self.timetable.advise(schedule, &settings.timezone, now.wall) {
                Advice::Run(time) => due = Some(time),
                Advice::Sleep { nap, until } => {
                    self.next_look = now.moment + nap;
                    self.next_time = until;
                    return due;
                }
            }
        }
    }

    /// Moves on with the time and the fleet's decisions, and says whether a run has just opened.
    pub fn advance(
        &mut self,
        now: Now,
        settings: &LoopSettings,
        Circumstances { paused, triggered, is_running }: Circumstances,
        membership: &mut Membership,
    ) -> bool {
        let due = self.take_due(now, settings).filter(|_| !paused);
        if is_running {
            return false;
        }
        let claim = membership.claim_state(now.moment);
        let is_lost = claim == Some(ClaimState::Lost);
        match self.state {
            RunState::Open { .. } if is_lost || (paused && !triggered) => self.close(membership),
            RunState::Open { .. } => return false,
            RunState::Claiming { .. } if paused && !triggered => self.close(membership),
            RunState::Claiming { time, .. } if claim == Some(ClaimState::Held) => {
                self.state = RunState::Open { time };
                return true;
            }
            RunState::Claiming { is_manual: true, .. } if is_lost => {
                self.close(membership);
                self.state = RunState::Refused { until: now.moment + TRIGGER_RETRY };
            }
            RunState::Claiming { until, .. } | RunState::Refused { until } if is_lost || now.moment >= until => {
                self.close(membership);
            }
            RunState::Claiming { .. } | RunState::Refused { .. } | RunState::None => {}
        }

        let is_manual = triggered && matches!(self.state, RunState::None);
        let Some(time) = due.or_else(|| is_manual.then(|| manual_time(now.wall))) else { return false };
        let Some(lease) = self.lease else {
            self.state = RunState::Open { time };
            return true;
        };
        let until = now.moment + MAX_LATENESS.unsigned_abs() + lease;
        self.state = RunState::Claiming { time, is_manual: due.is_none(), until };
        membership.claim(time);
        false
    }
}

/// The time of a triggered run. It is never a whole second, so that it cannot use up a scheduled time.
fn manual_time(wall: Timestamp) -> Timestamp {
    let millisecond = SignedDuration::from_millis(wall.as_millisecond() | 1);
    Timestamp::from_duration(millisecond).unwrap_or(wall)
}
