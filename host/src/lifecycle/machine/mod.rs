//! The one owner of a loop's life: its phase, its version, its lanes, its runs and its place in the fleet.

mod memory;
mod outcomes;
mod outputs;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use self::memory::{HealthRecord, NotedVersions};
use super::lanes::{Activity, Lanes};
use super::messages::{Action, Command, Ending, GaveUp, Input};
use super::notes::Note;
use super::permit::{IterationCounter, Permit};
use super::runs::{RunContext, Runs};
use super::versions::{Version, Versions};
use crate::clock::{Moment, Now};
use crate::config::{HostSettings, LoopSettings, OnGiveUp};
use crate::event::EventKind;
use crate::fleet::{Hold, MemberId, Membership, Report, Terms, Totals};
use crate::outcome::Reason;

/// How long a loop that is ending waits for the end of its last run to be on record.
const LAST_RECORD_TIMEOUT: Duration = Duration::from_secs(1);

pub struct LoopMachine<V> {
    host: Arc<HostSettings>,
    phase: Phase,
    drain: Option<Drain>,
    cutoff: Moment,
    gave_up: Option<GaveUp>,
    paused: bool,
    triggered: bool,
    disowned: bool,
    versions: Versions<V>,
    lanes: Lanes,
    runs: Runs,
    membership: Membership,
    iterations: Arc<IterationCounter>,
    /// Iterations that were given a number, and never started.
    unstarted: u64,
    /// Set once a loop that is ending has no iteration left.
    closes_by: Option<Moment>,
    health: HealthRecord,
    noted: NotedVersions,
    revision: u64,
    random: fastrand::Rng,
    actions: VecDeque<Action<V>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Phase {
    Unstarted,
    Active,
    /// No iteration starts, and some still run.
    Closing {
        has_cut_off: bool,
        starts_again: bool,
    },
    Ended(Ending),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    Removed,
    Final,
}

impl<V: Version> LoopMachine<V> {
    /// `member` also seeds the jitter of its waits.
    pub fn new(host: Arc<HostSettings>, member: MemberId, version: V) -> Self {
        Self {
            phase: Phase::Unstarted,
            drain: None,
            cutoff: Moment::NEVER,
            gave_up: None,
            paused: false,
            triggered: false,
            disowned: false,
            versions: Versions::new(version),
            lanes: Lanes::default(),
            runs: Runs::new(host.has_shared_store()),
            membership: Membership::new(member, &host),
            iterations: Arc::default(),
            unstarted: 0,
            closes_by: None,
            health: HealthRecord::default(),
            noted: NotedVersions::default(),
            revision: 0,
            random: fastrand::Rng::with_seed(member.0),
            actions: VecDeque::new(),
            host,
        }
    }

    pub fn handle(&mut self, now: Now, input: Input<V>) {
        match input {
            Input::Command(command) => self.on_command(command),
            Input::Deploy(version) => self.on_deploy(version),
            Input::Ended(ended) => self.on_ended(now, ended),
            Input::Unstarted(permit) => {
                if permit.has_slot {
                    self.membership.release_slot();
                }
                self.unstarted += 1;
                self.lanes.set(permit.lane, Activity::Ready);
            }
            Input::Answer(answer) => {
                self.membership.answered(now.moment, answer, |event| self.actions.push_back(Action::Emit(event)));
            }
            Input::LedgerNews => self.membership.report_soon(),
            Input::Recalled(memory) => self.recall(memory),
            Input::BookRecalled { request, book } => self.runs.book_recalled(request, book),
            Input::EndRecorded { request, is_kept } => self.runs.end_recorded(request, is_kept),
            Input::Timer => {}
        }
        self.advance(now);
        self.note_versions();
    }

    pub fn next_action(&mut self) -> Option<Action<V>> {
        let next = self.actions.pop_front();
        if next.is_none() && self.lanes.running() == 0 {
            // It would be an eighth of what a resting loop takes.
            self.actions.shrink_to_fit();
        }
        next
    }

    /// What to tell the ledger, if it is time to. [`Input::Answer`] must follow.
    pub fn next_report(&mut self, now: Moment, load: impl FnOnce() -> Totals) -> Option<Report> {
        self.membership.next_report(now, load)
    }

    /// When [`Self::next_report`] has something, or `None` if the loop has no part in the fleet.
    pub fn report_due(&self) -> Option<Moment> {
        self.membership.is_in_fleet().then(|| self.membership.report_due())
    }

    /// When it needs [`Input::Timer`].
    pub fn wake_at(&self) -> Moment {
        match self.phase {
            Phase::Active => {
                let health = self.health.report_due().filter(|_| self.lanes.running() > 0);
                self.lanes.next_timer().into_iter().chain(health).fold(self.runs.wake_at(), Moment::min)
            }
            Phase::Closing { .. } => self.runs.wake_at(),
            Phase::Unstarted | Phase::Ended(_) => Moment::NEVER,
        }
    }

    pub fn version(&self) -> &V {
        self.versions.current()
    }

    pub fn iterations(&self) -> &Arc<IterationCounter> {
        &self.iterations
    }

    fn on_command(&mut self, command: Command) {
        self.revision += 1;
        match command {
            Command::Start if self.phase == Phase::Unstarted => self.start(),
            Command::Start => {}
            Command::SetPaused(paused) => self.set_paused(paused),
            Command::Resume => {
                self.set_paused(false);
                self.try_again();
            }
            Command::Trigger if matches!(self.phase, Phase::Ended(_)) => {}
            Command::Trigger => {
                self.triggered = true;
                self.emit(EventKind::Triggered);
            }
            Command::Wake => self.lanes.wake_up(),
            Command::Drain(cutoff) => {
                self.drain = Some(Drain::Final);
                self.cutoff = self.cutoff.min(cutoff);
                self.close();
            }
            Command::Remove => {
                self.drain.get_or_insert(Drain::Removed);
                self.close();
            }
            Command::Disown => self.disowned = true,
        }
    }

    fn set_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) != paused {
            self.actions.push_back(Action::Note(Note::Paused(paused)));
            if self.phase != Phase::Unstarted {
                self.emit(if paused { EventKind::Paused } else { EventKind::Resumed });
            }
        }
    }

    fn on_deploy(&mut self, version: V) {
        let old = self.versions.current().clone();
        let message = match (old.digest() != version.digest(), !Arc::ptr_eq(old.settings(), version.settings())) {
            (true, true) => Some("new code and settings"),
            (true, false) => Some("new code"),
            (false, true) => Some("new settings"),
            (false, false) => None,
        };
        if let Some(message) = message {
            let digest = version.digest().unwrap_or_default().to_owned();
            self.emit(EventKind::Reloaded { digest, message: message.into() });
            self.versions.deploy(version);
            self.health.earlier_failures = 0;
            self.follow_version();
            let (old, new) = (old.settings(), self.settings());
            if old.schedule != new.schedule || old.timezone != new.timezone {
                self.runs.reschedule();
            }
            self.try_again();
        }
        if self.drain == Some(Drain::Removed) {
            self.drain = None;
            self.start_again();
        }
    }

    /// Gives a loop that has given up a clean record and an attempt at once, or at its next scheduled time.
    fn try_again(&mut self) {
        match self.give_up_action() {
            None => {}
            Some(OnGiveUp::Stop | OnGiveUp::Exit) => self.start_again(),
            Some(OnGiveUp::Restart) => {
                self.lanes.forget_failures();
                self.lanes.wake_until(Moment::NEVER);
            }
        }
    }

    fn start_again(&mut self) {
        match &mut self.phase {
            _ if self.drain.is_some() => {}
            Phase::Closing { starts_again, .. } => *starts_again = true,
            Phase::Ended(_) => self.start(),
            Phase::Unstarted | Phase::Active => {}
        }
    }

    fn start(&mut self) {
        // What an earlier process remembered lasts until a success.
        if std::mem::replace(&mut self.phase, Phase::Active) != Phase::Unstarted && self.gave_up.take().is_some() {
            self.note_health();
        }
        self.cutoff = Moment::NEVER;
        self.lanes = Lanes::default();
        self.runs.start();
        self.emit(EventKind::Started(Box::new(outputs::started(self.version()))));
        if self.settings().singleton && self.membership.lease().is_none() {
            self.emit(EventKind::warning(
                "singleton covers this process only, because nothing is shared; give every host the same Postgres as \
                 state-store, or the same redis",
            ));
        }
        self.follow_version();
    }

    /// Puts the current version in force, with a clean record and nothing left of the one before.
    fn follow_version(&mut self) {
        self.revision += 1;
        self.discard_idle_lanes();
        self.lanes.forget_failures();
        self.health.flaps = Default::default();
        if self.phase == Phase::Active {
            let settings = self.versions.current().settings();
            self.lanes.configure(settings.lanes(), settings.schedule.is_none().then_some(settings.wait_time));
            self.membership.set_terms(Terms::of(settings, &self.host));
        }
    }

    fn close(&mut self) {
        match &mut self.phase {
            Phase::Unstarted => self.phase = Phase::Ended(Ending::Stopped),
            Phase::Active => self.phase = Phase::Closing { has_cut_off: false, starts_again: false },
            Phase::Closing { starts_again, .. } => *starts_again = false,
            Phase::Ended(_) => {}
        }
    }

    fn end(&mut self, has_cut_off: bool) {
        self.note_health();
        let last_failure = self.health.current_failure().filter(|last| last.failure.reason != Reason::Shutdown);
        let ending = match (&self.gave_up, last_failure) {
            (Some(GaveUp { why, action: OnGiveUp::Stop | OnGiveUp::Exit }), _) => Ending::GaveUp(why.clone()),
            (_, Some(last)) if self.is_exhausted() => Ending::LastFailed(last.failure.clone()),
            _ if has_cut_off => Ending::CutOff,
            _ if self.drain.is_some() => Ending::Stopped,
            _ => Ending::Finished,
        };
        if let Ending::GaveUp(why) = &ending {
            self.emit(EventKind::GaveUp { message: why.clone() });
        } else {
            self.gave_up = None;
        }
        self.emit(EventKind::Stopped { iterations: self.iterations.started() - self.unstarted });
        self.phase = Phase::Ended(ending);
        self.discard_idle_lanes();
        self.closes_by = None;
        self.membership.set_terms(None);
    }

    /// Does whatever the state now allows.
    fn advance(&mut self, now: Now) {
        loop {
            if self.phase == Phase::Active && (self.is_exhausted() || self.lanes.are_all_done()) {
                self.close();
            }
            self.advance_runs(now);
            match self.phase {
                Phase::Active if self.is_only_run_over() => self.close(),
                Phase::Closing { has_cut_off, starts_again } if self.lanes.running() == 0 && self.runs.is_idle() => {
                    self.end(has_cut_off);
                    self.triggered &= starts_again;
                    if starts_again {
                        self.start();
                    }
                }
                _ => break,
            }
        }
        if self.phase == Phase::Active {
            self.revision += u64::from(self.health.becomes_due(now.moment));
            self.lanes.wake_until(now.moment);
            if self.triggered && self.lanes.ready() == 0 {
                self.lanes.wake_next();
            }
            self.start_iterations(now.moment);
        }
        if self.lanes_due() > 0 {
            // A lane that repeats must not keep its slot from those that wait.
            self.revision += 1;
        }
        // When a reload brings a limit, what started without a slot must end first.
        let wanted = if self.lanes.running_without_slot() == 0 { self.lanes_due() } else { 0 };
        self.membership.set_waiting(wanted.into());
    }

    fn advance_runs(&mut self, now: Now) {
        if matches!(self.phase, Phase::Unstarted | Phase::Ended(_)) {
            return;
        }
        if self.phase != Phase::Active && self.lanes.running() == 0 {
            self.closes_by.get_or_insert(now.moment + LAST_RECORD_TIMEOUT);
        }
        if self.with_runs(now, Runs::advance) {
            self.lanes.pace(0, |pacing| pacing.start_run());
            self.lanes.set(0, Activity::Ready);
        } else if self.settings().schedule.is_some()
            && self.runs.open_time().is_none()
            && matches!(self.lanes.activity(0), Activity::Ready | Activity::Waiting { .. })
        {
            self.lanes.set(0, Activity::Resting { since: Some(now.moment) });
        }
        self.follow_other_hosts();
    }

    fn with_runs<T>(&mut self, now: Now, step: impl FnOnce(&mut Runs, &mut RunContext<'_, V>) -> T) -> T {
        let is_in_run = self.runs.open_time().is_some();
        let mut context = RunContext {
            now,
            settings: self.versions.current().settings(),
            membership: &mut self.membership,
            actions: &mut self.actions,
            paused: self.paused,
            triggered: self.triggered,
            closes_by: (self.phase != Phase::Active).then(|| self.closes_by.unwrap_or(Moment::NEVER)),
            // A run has the first lane alone.
            is_running: if is_in_run {
                matches!(self.lanes.activity(0), Activity::Running { .. })
            } else {
                self.lanes.running() > 0
            },
        };
        step(&mut self.runs, &mut context)
    }

    /// Under `--once`, whether the run has been made, or never can be.
    fn is_only_run_over(&self) -> bool {
        let is_standing_by =
            self.membership.throttle().is_some_and(|throttle| throttle.held_back == Some(Hold::StandingBy));
        self.settings().only_run().is_some() && (self.runs.has_ended_any() || is_standing_by)
    }

    fn start_iterations(&mut self, now: Moment) {
        let has_slot = self.membership.terms().is_some();
        while self.lanes_due() > 0
            && let Some(lane) = self.lanes.first_ready()
            && (!has_slot || (self.lanes.running_without_slot() == 0 && self.membership.take_slot(now)))
        {
            let Some(number) = self.iterations.next(self.settings().max_iterations) else {
                // A lane that repeats has just taken the last number.
                if has_slot {
                    self.membership.release_slot();
                }
                return;
            };
            self.triggered = false;
            self.lanes.set(lane, Activity::Running { has_slot });
            let consecutive_failures = self.lanes.failures(lane);
            self.actions.push_back(Action::Run(Permit {
                version: self.version().clone(),
                lane,
                number,
                consecutive_failures,
                scheduled_for: self.runs.open_time().filter(|_| self.settings().schedule.is_some()),
                has_slot,
                deployment: self.versions.deployment(),
                repeats_at: (consecutive_failures == 0 && self.is_success_routine()).then_some(self.revision),
            }));
        }
    }

    /// Whether a success would change nothing here, and nothing in the fleet.
    fn is_success_routine(&self) -> bool {
        let may_keep_slot =
            |terms: Terms| self.membership.lease().is_none() && !terms.budgets.any() && terms.rate.is_none();
        self.versions.has_passed()
            && !self.health.wants_success()
            && !self.paused
            && self.settings().schedule.is_none()
            && self.membership.terms().is_none_or(may_keep_slot)
    }

    /// The lanes that would start now, given a slot.
    fn lanes_due(&self) -> u32 {
        match self.phase {
            Phase::Active if self.is_exhausted() => 0,
            Phase::Active if self.paused && !self.runs.passes_pause() => self.lanes.ready().min(self.triggered.into()),
            Phase::Active => self.lanes.ready(),
            _ => 0,
        }
    }

    fn discard_idle_lanes(&mut self) {
        self.actions.extend(self.lanes.idle().map(|lane| Action::Discard { lane }));
    }

    fn emit(&mut self, event: EventKind) {
        self.actions.push_back(Action::Emit(event));
    }

    fn settings(&self) -> &LoopSettings {
        self.version().settings()
    }

    fn ending(&self) -> Option<Ending> {
        if let Phase::Ended(ending) = &self.phase { Some(ending.clone()) } else { None }
    }

    fn give_up_action(&self) -> Option<OnGiveUp> {
        self.gave_up.as_ref().map(|gave_up| gave_up.action)
    }

    fn is_stop_requested(&self) -> bool {
        self.drain.is_some() || matches!(self.give_up_action(), Some(OnGiveUp::Stop | OnGiveUp::Exit))
    }

    fn is_exhausted(&self) -> bool {
        let most = self.settings().max_iterations;
        most > 0 && self.iterations.started() >= most
    }
}
