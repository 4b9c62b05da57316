//! What must always hold. It is judged from what a machine is told and what it does, never from its insides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::versions::FakeVersion;
use crate::clock::Moment;
use crate::config::OnGiveUp;
use crate::event::EventKind;
use crate::lifecycle::{Command, Permit, View};
use crate::outcome::{Next, Outcome, Reason};

/// One process's loop, as an observer expects it to be.
pub struct Expectations {
    version: FakeVersion,
    /// Counts the versions that have been in force.
    deployment: u64,
    pub is_active: bool,
    pub paused: bool,
    pub has_trigger: bool,
    pub is_draining: bool,
    is_removed: bool,
    /// It was removed or out of iterations, if only for a moment, and has yet to stop.
    is_closing: bool,
    is_given_up: bool,
    /// The lanes in an iteration, each with the deployment that it started under.
    running: BTreeMap<u32, u64>,
    /// The deployment of each idle lane's instance.
    instances: BTreeMap<u32, u64>,
    /// Each lane's failures in a row under this deployment, and those that were the handler's fault.
    streaks: BTreeMap<u32, (u32, u32)>,
    /// The last failure would justify giving up.
    may_give_up: bool,
    codes_that_succeeded: BTreeSet<&'static str>,
    numbers: BTreeSet<u64>,
    open_run: Option<Timestamp>,
    /// The open run began in a pause.
    run_passes_pause: bool,
    /// Lanes that have not started since a wake-up.
    woken: BTreeSet<u32>,
    /// Idle lanes whose last iteration returned `wait`.
    resting: BTreeSet<u32>,
    /// When idle lanes that asked for a wait of their own may go on.
    not_before: BTreeMap<u32, Moment>,
}

/// What the rest of the fleet is doing when an iteration starts.
pub struct FleetActivity {
    /// Iterations that hold slots anywhere, and those of this host that hold none.
    pub counted_iterations: usize,
    pub is_in_a_run_elsewhere: bool,
    /// Starts under this iteration's rate, since all hosts had it and the ledger was last lost.
    pub starts_in_span: usize,
}

impl Expectations {
    pub fn new(version: FakeVersion) -> Self {
        Self {
            version,
            deployment: 0,
            is_active: false,
            paused: false,
            has_trigger: false,
            is_draining: false,
            is_removed: false,
            is_closing: false,
            is_given_up: false,
            running: BTreeMap::new(),
            instances: BTreeMap::new(),
            streaks: BTreeMap::new(),
            may_give_up: false,
            codes_that_succeeded: BTreeSet::new(),
            numbers: BTreeSet::new(),
            open_run: None,
            run_passes_pause: false,
            woken: BTreeSet::new(),
            resting: BTreeSet::new(),
            not_before: BTreeMap::new(),
        }
    }

    pub fn commanded(&mut self, command: Command) {
        if matches!(command, Command::Trigger | Command::Resume) {
            self.not_before.clear();
        }
        match command {
            Command::Wake if self.version.settings.schedule.is_none() => {
                self.woken.extend(0..self.version.settings.lanes())
            }
            Command::Wake => {}
            Command::SetPaused(paused) => self.paused = paused,
            Command::Resume => self.paused = false,
            Command::Trigger => self.has_trigger = self.is_active,
            Command::Drain(_) => self.is_draining = true,
            Command::Remove => {
                self.is_removed = true;
                self.is_closing = self.is_active;
            }
            Command::Start | Command::Disown => {}
        }
    }

    pub fn deployed(&mut self, version: &FakeVersion) {
        self.is_removed = false;
        if version.digest != self.version.digest || !Arc::ptr_eq(&version.settings, &self.version.settings) {
            self.change_version(version.clone());
        }
    }

    pub fn started(&mut self, now: Moment, permit: &Permit<FakeVersion>, fleet: FleetActivity) {
        let (settings, lane) = (&self.version.settings, permit.lane);
        self.woken.remove(&lane);
        self.resting.remove(&lane);
        let is_early = self.not_before.remove(&lane).is_some_and(|moment| now < moment);
        assert!(!is_early || self.has_trigger, "no wake-up shortens an after-ms");
        if let Some(rate) = settings.rate {
            assert!(fleet.starts_in_span < rate.count as usize, "no limit is passed: rate");
        }
        assert!(self.running.insert(lane, self.deployment).is_none(), "no lane overlaps itself");
        assert!(
            permit.version.digest == self.version.digest && Arc::ptr_eq(&permit.version.settings, settings),
            "code runs under its own version's settings: expected {:?}",
            self.version
        );
        assert!(self.instances.remove(&lane).is_none_or(|made| made == self.deployment), "no instance is stale");

        assert!(lane < settings.lanes(), "no limit is passed: concurrency");
        assert!(self.numbers.insert(permit.number), "no number is used twice");
        let most = settings.max_iterations;
        assert!(most == 0 || self.numbers.len() as u64 <= most, "no limit is passed: max-iterations");
        if let Some(limit) = settings.limit {
            assert!(permit.has_slot && fleet.counted_iterations < limit.get() as usize, "no limit is passed: limit");
        }

        assert!(self.is_active && !self.is_draining && !self.is_removed, "no command is lost: a drain or a removal");
        assert!(
            std::mem::take(&mut self.has_trigger) || !self.paused || self.run_passes_pause,
            "no command is lost: a pause"
        );
        let streak = self.streaks.get(&lane).map_or(0, |(failures, _)| *failures);
        assert!(permit.consecutive_failures <= streak, "a version has a record of its own: consecutive-failures");

        assert_eq!(permit.scheduled_for.is_some(), settings.schedule.is_some(), "a scheduled loop works only in runs");
        if let Some(time) = permit.scheduled_for {
            assert!(!fleet.is_in_a_run_elsewhere && self.running.len() == 1, "runs never overlap");
            assert_eq!(self.open_run, Some(time), "every iteration of a run is between its two events");
        }
    }

    pub fn ended(&mut self, now: Moment, permit: &Permit<FakeVersion>, outcome: &Outcome) {
        let deployment = self.running.remove(&permit.lane).unwrap();
        self.instances.insert(permit.lane, deployment);
        match outcome {
            _ if self.version.settings.schedule.is_some() || permit.lane >= self.version.settings.lanes() => {}
            Ok(Next::Wait) => self.resting.extend([permit.lane]),
            Ok(Next::After(wait)) if !self.has_trigger => self.not_before.extend([(permit.lane, now + *wait)]),
            _ => {}
        }
        match outcome {
            Ok(_) => {
                self.codes_that_succeeded.insert(permit.version.digest);
                self.streaks.remove(&permit.lane);
                self.is_given_up = false;
            }
            Err(failure) if deployment == self.deployment => {
                let (failures, faults) = self.streaks.entry(permit.lane).or_default();
                let (is_fault, most) = (failure.reason.is_handlers_fault(), self.version.settings.max_failures);
                *failures += 1;
                *faults += u32::from(is_fault);
                self.may_give_up |= failure.reason == Reason::Fatal || (is_fault && most > 0 && *faults >= most);
            }
            Err(_) => {}
        }
    }

    pub fn discarded(&mut self, lane: u32) {
        assert!(!self.running.contains_key(&lane), "only an idle lane is discarded");
        self.instances.remove(&lane);
    }

    pub fn emitted(&mut self, event: &EventKind, view: &View) {
        match event {
            EventKind::Started(_) => assert!(!std::mem::replace(&mut self.is_active, true), "one start at a time"),
            EventKind::Stopped { .. } => {
                assert!(
                    self.is_active && self.running.is_empty() && self.open_run.is_none(),
                    "nothing runs after a loop has stopped"
                );
                self.is_active = false;
                self.is_closing = false;
                self.forget_waits();
                self.is_given_up = false;
                // A trigger carries over to a restart that follows at once.
                self.has_trigger &= view.ending.is_none();
            }
            EventKind::GaveUp { .. } => {
                assert!(std::mem::take(&mut self.may_give_up), "a version has a record of its own: giving up");
                let goes_on = view.gave_up.as_ref().is_some_and(|gave_up| gave_up.action == OnGiveUp::Restart);
                let is_repeated = std::mem::replace(&mut self.is_given_up, true);
                assert!(!goes_on || !is_repeated || self.open_run.is_some(), "an outage is reported once");
            }
            EventKind::Notice { message, .. } if message.starts_with("it works again") => self.is_given_up = false,
            EventKind::RunStarted { scheduled_for, .. } => {
                assert_eq!(self.open_run.replace(*scheduled_for), None, "one run at a time");
                self.run_passes_pause = self.paused;
                assert!(!self.paused || self.has_trigger, "no command is lost: a pause");
            }
            EventKind::RunEnded { scheduled_for, .. } => {
                assert_eq!(self.open_run.take(), Some(*scheduled_for), "every run that starts ends once");
                self.run_passes_pause = false;
            }
            EventKind::RolledBack { digest, .. } => {
                let passed = self.codes_that_succeeded.get(digest.as_str());
                let digest = passed.expect("code that never passed is never rolled back to");
                assert!(self.version.settings.rollback && *digest != self.version.digest, "a rollback is allowed");
                self.change_version(FakeVersion { digest, ..self.version.clone() });
            }
            _ => {}
        }
    }

    /// Checks the loop once all the actions of a step are done.
    pub fn after_step(&mut self, view: &View) {
        assert!(self.instances.values().all(|made| *made == self.deployment), "no instance is stale");
        let worst = self.streaks.values().map(|(failures, _)| *failures).max().unwrap_or(0);
        assert!(view.health.consecutive_failures <= worst, "a version has a record of its own: status");
        let is_ending = view.gave_up.as_ref().is_some_and(|gave_up| gave_up.action != OnGiveUp::Restart);
        self.may_give_up &= is_ending;
        let most = self.version.settings.max_iterations;
        self.is_closing |= self.is_active && (is_ending || (most > 0 && self.numbers.len() as u64 >= most));
        if self.is_active && !(self.paused || self.is_draining || self.is_closing) {
            let owed = self.woken.intersection(&self.resting).count() as u32;
            assert!(owed <= view.deferred, "no wake-up is lost");
        }
        if !self.is_active {
            assert!(self.instances.is_empty(), "a loop that has ended keeps no instance");
        } else if self.running.is_empty() && self.open_run.is_none() {
            assert!(!self.is_draining && !self.is_removed && !is_ending, "no command is lost: a drain that is over");
            assert!(
                !self.has_trigger || view.throttle.is_some() || view.runs.is_some(),
                "no command is lost: a trigger"
            );
        }
    }

    fn change_version(&mut self, version: FakeVersion) {
        self.version = version;
        self.deployment += 1;
        self.streaks.clear();
        self.not_before.clear();
        let lanes = if self.version.settings.schedule.is_some() { 0 } else { self.version.settings.lanes() };
        self.woken.retain(|lane| *lane < lanes);
        self.resting.retain(|lane| *lane < lanes);
    }

    fn forget_waits(&mut self) {
        self.woken.clear();
        self.resting.clear();
        self.not_before.clear();
    }
}
