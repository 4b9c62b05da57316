//! Hosts and their clocks, stepped from one event to the next.

mod faults;
mod iterations;
mod servers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::invariants::Expectations;
use super::journal::{JournalCall, JournalCalls, JournalKind};
use super::times::Times;
use super::versions::FakeVersion;
use crate::clock::{Moment, Now};
use crate::config::HostSettings;
use crate::event::{EventKind, RunCause};
use crate::fleet::{Answer, Hold, Ledger, MemberId, Report, Totals};
use crate::lifecycle::{Action, Command, Input, LoopMachine, Note, Permit};
use crate::outcome::Reason;
use crate::policy::catch_up::RunBook;
use crate::policy::schedule::Schedule;

const FAULTS: usize = 100;
const LEASE: Duration = Duration::from_secs(4);
/// How long a loop has to get going once faults stop. It is above every wait, backoff and step of a clock.
const RECOVERY_TIME: Duration = Duration::from_mins(3);

pub struct World {
    random: Rng,
    prints_steps: bool,
    now: Moment,
    settings: Arc<HostSettings>,
    hosts: Vec<Host>,
    ledger: Ledger,
    /// Until then, hosts may act on what a lost ledger told them.
    ledger_opens: Moment,
    /// Reports that are held up in the network, long after their senders have given up on them.
    strays: Vec<(Moment, Report)>,
    journal_kind: JournalKind,
    /// The book in each host's journal. A shared one is the first.
    journals: [Option<RunBook>; 3],
    /// A schedule that no edit changes, with the seconds between its times.
    steady_schedule: Option<(Schedule, i64)>,
    times: Times,
    /// When iterations started, since the ledger was last lost or a host had no rate.
    rated_starts: Vec<Moment>,
    is_calm: bool,
    milestones: BTreeSet<&'static str>,
}

struct Host {
    member: MemberId,
    machine: LoopMachine<FakeVersion>,
    expected: Expectations,
    /// The last version deployed, which is what a new process would load.
    file: FakeVersion,
    clock_error: SignedDuration,
    iterations: Vec<RunningIteration>,
    exchange: Option<(Moment, Exchange)>,
    journal_calls: JournalCalls,
    cut_off_until: Moment,
    load: Totals,
    has_succeeded: bool,
}

struct RunningIteration {
    permit: Permit<FakeVersion>,
    returns: Moment,
    /// How long after a deadline it is stopped.
    lateness: Duration,
}

enum Exchange {
    Sent(Report),
    Returning(Answer),
}

#[derive(Clone, Copy)]
enum SimulatedEvent {
    Timer(usize),
    IterationEnds(usize, usize),
    Exchange(usize),
    Journal(usize),
    Stray(usize),
}

impl World {
    pub fn new(seed: u64, prints_steps: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut settings = HostSettings::default().lease(LEASE).throttle_window(Duration::from_secs(3));
        settings.graceful_shutdown_timeout = Duration::from_millis(random.u64(..3) * 400);
        settings.redis = (random.u8(..3) > 0).then(|| "simulated".into());
        let kinds = [JournalKind::None, JournalKind::Own, JournalKind::Shared];
        let journal_kind = kinds[random.usize(..if settings.redis.is_some() { 3 } else { 2 })];
        settings.state_store = (journal_kind == JournalKind::Shared).then(|| "simulated".into());
        let count = if settings.redis.is_some() { random.usize(2..=3) } else { 1 };
        let period = random.i64(1..=3);
        let steady_schedule = random.bool().then(|| (format!("*/{period} * * * * *").parse().unwrap(), period));
        let file =
            FakeVersion::random(&mut random).with_schedule(steady_schedule.as_ref().map(|(schedule, _)| schedule));
        let settings = Arc::new(settings);
        Self {
            hosts: (0..count).map(|_| Host::new(&settings, file.clone(), &mut random)).collect(),
            random,
            prints_steps,
            now: Moment::ZERO + Duration::from_secs(1),
            settings,
            ledger: Ledger::default(),
            ledger_opens: Moment::ZERO,
            strays: Vec::new(),
            journal_kind,
            journals: [None; 3],
            steady_schedule,
            times: Times::default(),
            rated_starts: Vec::new(),
            is_calm: false,
            milestones: BTreeSet::new(),
        }
    }

    /// Gives the milestones that were reached.
    pub fn run(mut self) -> BTreeSet<&'static str> {
        (0..self.hosts.len()).for_each(|host| self.command(host, Command::Start));
        for _ in 0..FAULTS {
            let until = self.now + self.millis(&[0, 5, 400, 3000]);
            while self.step(until) {}
            self.inflict_fault();
        }

        self.is_calm = true;
        let is_standing_by = |host: &Host| {
            host.machine.view().throttle.is_some_and(|throttle| throttle.held_back == Some(Hold::StandingBy))
        };
        self.run_until("no command is lost: a trigger or a drain", |hosts| {
            hosts.iter().all(|host| match &host.expected {
                expected if expected.is_draining => !expected.is_active,
                expected => !expected.has_trigger || is_standing_by(host),
            })
        });
        // An operator ends pauses and stops. Nothing else is touched.
        for host in 0..self.hosts.len() {
            let expected = &self.hosts[host].expected;
            if expected.paused || !expected.is_active {
                self.command(host, Command::Resume);
            }
            self.hosts[host].has_succeeded = false;
        }
        self.run_until("every loop makes progress", |hosts| {
            let any_succeeded = hosts.iter().any(|host| host.has_succeeded);
            hosts.iter().all(|host| {
                let takes_turns = host.file.settings.schedule.is_some() || is_standing_by(host);
                host.has_succeeded || !host.expected.is_active || (takes_turns && any_succeeded)
            })
        });
        self.account_for_every_time();
        self.milestones
    }

    fn account_for_every_time(&mut self) {
        let Some((_, period)) = self.steady_schedule else { return };
        let (through, end) = (self.wall(0), self.now + RECOVERY_TIME);
        while let Some(second) = self.times.first_unaccounted(through, period) {
            // Like a supervisor, which replaces a host that has exited.
            if let Some(host) = self.hosts.iter().position(|host| !host.expected.is_active) {
                self.replace(host);
            }
            assert!(self.step(end), "every scheduled time is finished or reported as missed: {second}");
        }
    }

    fn wall(&self, host: usize) -> Timestamp {
        // An odd millisecond keeps the times of triggered runs apart from scheduled ones.
        let wall = Timestamp::constant(1_800_000_000, 0) + self.now.since(Moment::ZERO) + self.hosts[host].clock_error;
        Timestamp::from_millisecond(wall.as_millisecond() | 1).unwrap()
    }

    fn run_until(&mut self, promise: &str, is_kept: impl Fn(&[Host]) -> bool) {
        let end = self.now + RECOVERY_TIME;
        while !is_kept(&self.hosts) {
            assert!(self.step(end), "{promise}");
        }
    }

    /// Lets the next thing happen, unless there is none before `until`.
    fn step(&mut self, until: Moment) -> bool {
        let (mut at, mut next, mut ties) = (until, None, 0);
        let mut consider = |moment: Moment, happening| {
            let moment = moment.max(self.now);
            ties = if moment < at { 1 } else { ties + u32::from(moment == at) };
            if moment <= at && moment < until && self.random.u32(..ties) == 0 {
                at = moment;
                next = Some(happening);
            }
        };
        for (index, host) in self.hosts.iter().enumerate() {
            consider(host.machine.wake_at(), SimulatedEvent::Timer(index));
            consider(host.journal_calls.next_done(), SimulatedEvent::Journal(index));
            let exchange = host.exchange.as_ref().map(|(moment, _)| *moment).or(host.machine.report_due());
            consider(exchange.unwrap_or(Moment::NEVER), SimulatedEvent::Exchange(index));
            for (place, iteration) in host.iterations.iter().enumerate() {
                let stopped = host.deadline(&iteration.permit).0 + iteration.lateness;
                consider(iteration.returns.min(stopped), SimulatedEvent::IterationEnds(index, place));
            }
        }
        self.strays.iter().enumerate().for_each(|(index, (moment, _))| consider(*moment, SimulatedEvent::Stray(index)));

        self.now = at;
        match next {
            None => return false,
            Some(SimulatedEvent::Timer(host)) => self.give(host, Input::Timer),
            Some(SimulatedEvent::IterationEnds(host, place)) => self.end_iteration(host, place),
            Some(SimulatedEvent::Exchange(host)) => self.advance_exchange(host),
            Some(SimulatedEvent::Journal(host)) => self.serve_journal(host),
            Some(SimulatedEvent::Stray(index)) => {
                let (_, report) = self.strays.swap_remove(index);
                self.deliver(&report);
            }
        }
        true
    }

    fn command(&mut self, host: usize, command: Command) {
        self.hosts[host].expected.commanded(command);
        self.give(host, Input::Command(command));
    }

    fn give(&mut self, index: usize, input: Input<FakeVersion>) {
        self.print(index, &input);
        let is_first_start = matches!(input, Input::Command(Command::Start));
        let wall = self.wall(index);
        let host = &mut self.hosts[index];
        host.machine.handle(Now { moment: self.now, wall }, input);
        let view = host.machine.view();
        while let Some(action) = self.hosts[index].machine.next_action() {
            match action {
                Action::Run(permit) => self.start_iteration(index, permit),
                Action::Discard { lane } => self.hosts[index].expected.discarded(lane),
                Action::Note(Note::Book(book)) => {
                    self.call_journal(index, JournalCall::Write { book: Some(book), request: None })
                }
                Action::Note(_) | Action::KeepPassed(_) => {}
                Action::RecallBook { request } => self.call_journal(index, JournalCall::Read { request }),
                Action::RecordEnd { request, run, book } => {
                    self.times.handler_finished(run.time);
                    self.call_journal(index, JournalCall::Write { book, request: Some(request) });
                }
                Action::Emit(event) => {
                    self.times.emitted(&event, self.steady_schedule.as_ref().map_or(1, |(_, period)| *period));
                    if self.now < self.ledger_opens && !self.is_journal_the_record() {
                        self.times.forget();
                    }
                    self.print(index, &event);
                    self.hosts[index].expected.emitted(&event, &view);
                    self.milestones.extend(match &event {
                        EventKind::GaveUp { .. } if view.ending.is_some() => Some("gave up and ended"),
                        EventKind::GaveUp { .. } => Some("gave up and went on"),
                        EventKind::RunStarted { cause: RunCause::CatchUp, .. } => Some("caught up"),
                        EventKind::RunStarted { cause: RunCause::Resumed, .. } => Some("resumed"),
                        EventKind::RunMissed { .. } => Some("missed"),
                        EventKind::RolledBack { .. } => Some("rolled back"),
                        EventKind::Started(_) if !is_first_start => Some("started again"),
                        EventKind::Throttled { .. } => Some("throttled"),
                        EventKind::Notice { message, .. } if message.starts_with("standing by") => Some("stood by"),
                        _ => None,
                    });
                }
            }
        }
        self.hosts[index].expected.after_step(&view);
    }

    /// A span of up to one of these bounds.
    fn millis(&mut self, bounds: &[u64]) -> Duration {
        let bound = bounds[self.random.usize(..bounds.len())];
        Duration::from_millis(self.random.u64(bound.min(1)..=bound))
    }

    fn print(&self, host: usize, what: &dyn std::fmt::Debug) {
        if self.prints_steps {
            println!("{:9.3} host {host}: {what:?}", self.now.since(Moment::ZERO).as_secs_f64());
        }
    }
}

impl Host {
    fn new(settings: &Arc<HostSettings>, file: FakeVersion, random: &mut Rng) -> Self {
        let member = MemberId(random.u64(..));
        Self {
            member,
            machine: LoopMachine::new(settings.clone(), member, file.clone()),
            expected: Expectations::new(file.clone()),
            file,
            clock_error: SignedDuration::from_millis(random.i64(-1500..1500)),
            iterations: Vec::new(),
            exchange: None,
            journal_calls: JournalCalls::default(),
            cut_off_until: Moment::ZERO,
            load: Totals::default(),
            has_succeeded: false,
        }
    }

    fn deadline(&self, permit: &Permit<FakeVersion>) -> (Moment, Reason) {
        let signals = self.machine.signals();
        if permit.has_slot && signals.slots_valid_until < signals.cutoff {
            return (signals.slots_valid_until, Reason::LeaseLost);
        }
        (signals.cutoff, Reason::Shutdown)
    }
}
