//! Gives a loop's machine its inputs and the time, and carries out its actions. It decides nothing itself.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::IterationClock;
use super::context::{HostContext, LoopContext};
use super::handler::Handler;
use super::journal::LoopJournal;
use super::lane::{Lane, TaskTimers};
use super::record::LaneRecord;
use super::subscription::Broadcast;
use crate::clock::{Moment, Now};
use crate::config::LoopSettings;
use crate::event::Emitter;
use crate::fleet::{Ledger, MemberId, SharedLedger};
use crate::lifecycle::{
    Action, Command, Ending, Input, LoopMachine, Note, Permit, SavedLoopState, Stage, Version, View,
};

/// How long a host that is stopping tries to tell the ledger. If that fails, the session lapses by itself.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(300);

/// Hears of each change of stage, with the one before. It must not call the loop.
pub type StageObserver = Box<dyn Fn(&Stage, &Stage) + Send + Sync>;

pub struct Driver<H: Handler> {
    host: Arc<HostContext>,
    member: MemberId,
    channels: LoopChannels,
    observer: StageObserver,
    journal: Box<dyn LoopJournal>,
    state: Mutex<DriverState<H>>,
    timer_moved: Notify,
    report_wanted: Notify,
}

/// What a loop offers without its lock.
pub struct LoopChannels {
    pub context: Arc<LoopContext>,
    pub broadcast: Arc<Broadcast>,
    pub ending: Mutex<Option<Ending>>,
    pub stage_changed: Notify,
}

/// A driver, whatever its handler's type.
pub trait AnyDriver: Send + Sync {
    fn command(self: Arc<Self>, command: Command);
    fn recall(self: Arc<Self>, memory: SavedLoopState);
    fn snapshot(&self) -> LoopSnapshot;
    /// Of the handlers that are running.
    fn earliest_deadline(&self) -> Moment;
    fn channels(&self) -> &LoopChannels;
}

pub struct LoopSnapshot {
    pub view: View,
    pub settings: Arc<LoopSettings>,
    pub digest: Option<String>,
    pub records: Vec<Arc<LaneRecord>>,
}

struct DriverState<H: Handler> {
    machine: LoopMachine<Arc<H>>,
    /// Of every lane that the loop has had, so that counts never go down.
    records: Vec<Arc<LaneRecord>>,
    /// What idle lanes have kept.
    parked: Vec<Option<Box<Lane<H>>>>,
    stage: Stage,
    /// What the timer's task waits for, while there is one.
    timer: Option<Moment>,
    ledger: Option<LedgerPlace>,
}

enum LedgerPlace {
    Local(Box<Ledger>),
    /// A task exchanges with it.
    Shared,
}

type LaneRun<H> = (Box<Lane<H>>, Permit<Arc<H>>);

/// The part of the actions that is done once the lock is released.
struct Work<H: Handler> {
    runs: Vec<LaneRun<H>>,
    discarded: Vec<Lane<H>>,
}

impl<H: Handler> Driver<H> {
    pub fn new(
        host: Arc<HostContext>,
        events: Emitter,
        handler: H,
        journal: Box<dyn LoopJournal>,
        observer: StageObserver,
    ) -> Arc<Self> {
        let (member, broadcast) = (MemberId((host.member_number)()), Arc::<Broadcast>::default());
        let machine = LoopMachine::new(host.settings.clone(), member, Arc::new(handler));
        let context = Arc::new(LoopContext::new(events.with_sink(broadcast.clone()), machine.iterations().clone()));
        let stage = machine.stage();
        let state = DriverState { machine, records: Vec::new(), parked: Vec::new(), stage, timer: None, ledger: None };
        Arc::new(Self {
            host,
            member,
            channels: LoopChannels { context, broadcast, ending: Mutex::default(), stage_changed: Notify::new() },
            observer,
            journal,
            state: Mutex::new(state),
            timer_moved: Notify::new(),
            report_wanted: Notify::new(),
        })
    }

    /// The version that new iterations run.
    pub fn handler(&self) -> Arc<H> {
        self.state.lock().machine.version().clone()
    }

    pub fn deploy(self: &Arc<Self>, handler: H) {
        self.apply(Input::Deploy(Arc::new(handler)));
    }

    fn apply(self: &Arc<Self>, input: Input<Arc<H>>) {
        let Work { runs, discarded } = self.step(&mut self.state.lock(), input);
        if !discarded.is_empty() {
            // Closing an instance's files can block, and this may be the thread of signals and leases.
            self.host.runtime.spawn(async move { drop(discarded) });
        }
        self.spawn_all(runs);
    }

    fn apply_later<T: 'static>(
        self: &Arc<Self>,
        answer: BoxFuture<'static, T>,
        input: impl FnOnce(T) -> Input<Arc<H>> + Send + 'static,
    ) {
        let this = self.clone();
        self.host.background.spawn(async move { this.apply(input(answer.await)) });
    }

    fn spawn_all(self: &Arc<Self>, runs: impl IntoIterator<Item = LaneRun<H>>) {
        for (lane, permit) in runs {
            self.host.runtime.spawn(self.clone().run_lanes(lane, permit));
        }
    }

    /// Runs a lane, and after it whichever lane its end lets start.
    async fn run_lanes(self: Arc<Self>, mut lane: Box<Lane<H>>, mut permit: Permit<Arc<H>>) {
        let mut timers = TaskTimers::start();
        loop {
            let place = permit.lane as usize;
            let input = lane.run(permit, &mut timers).await;
            let Work { runs, discarded } = {
                // Under the lock, so that whoever sees the event also finds the machine past it.
                let mut state = self.state.lock();
                if let Input::Ended(ended) = &input {
                    lane.log(&ended.outcome, ended.end);
                }
                state.parked[place] = Some(lane);
                self.step(&mut state, input)
            };
            drop(discarded);
            let mut runs = runs.into_iter();
            let Some(next) = runs.next() else { return };
            self.spawn_all(runs);
            (lane, permit) = next;
            if timers.is_slice_over(Moment::now()) {
                timers.let_others_run().await;
            }
        }
    }

    fn step(self: &Arc<Self>, state: &mut DriverState<H>, input: Input<Arc<H>>) -> Work<H> {
        let (now, context) = (self.host.wall_clock.now(), &self.channels.context);
        state.machine.handle(now, input);
        self.tell_ledger(state, now);
        context.publish(state.machine.signals());

        let mut work = Work { runs: Vec::new(), discarded: Vec::new() };
        while let Some(action) = state.machine.next_action() {
            let settings = state.machine.version().settings();
            match action {
                Action::Emit(event) => context.events.emit(event),
                Action::Note(note) => self.journal.note(settings, note),
                Action::KeepPassed(version) => {
                    self.journal.keep_passed(settings, version.digest().unwrap_or_default(), version.take_file());
                }
                Action::RecallBook { request } => {
                    self.apply_later(self.journal.recall_book(), move |book| Input::BookRecalled { request, book });
                }
                Action::RecordEnd { request, run, book } => {
                    let recorded = self.journal.record_end(settings, run, book);
                    self.apply_later(recorded, move |is_kept| Input::EndRecorded { request, is_kept });
                }
                Action::Run(permit) => work.runs.push((state.take_lane(permit.lane, context), permit)),
                Action::Discard { lane } => {
                    work.discarded.extend(state.parked.get_mut(lane as usize).and_then(Option::take).map(|lane| *lane));
                }
            }
        }

        let stage = state.machine.stage();
        if stage != state.stage {
            (self.observer)(&state.stage, &stage);
            self.channels.ending.lock().clone_from(&stage.ending);
            self.channels.stage_changed.notify_waiters();
            state.stage = stage;
        }
        self.set_timer(state);
        work
    }

    fn tell_ledger(self: &Arc<Self>, state: &mut DriverState<H>, now: Now) {
        let DriverState { machine, ledger, .. } = state;
        let Some(report_due) = machine.report_due() else { return };
        let open = || match self.host.fleet.ledger(&machine.version().settings().name, self.member) {
            None => LedgerPlace::Local(Box::default()),
            Some(shared) => {
                self.host.background.spawn_awaited(self.clone().exchange_until_left(shared));
                LedgerPlace::Shared
            }
        };
        match ledger.get_or_insert_with(open) {
            LedgerPlace::Local(ledger) => {
                while let Some(report) = machine.next_report(now.moment, || self.channels.context.load.totals()) {
                    machine.handle(now, Input::Answer(ledger.exchange(now.moment, &report)));
                }
                if let Some(starts) = ledger.take_unsaved_starts(now) {
                    self.journal.note(machine.version().settings(), Note::Starts(starts));
                }
            }
            LedgerPlace::Shared if report_due <= now.moment => self.report_wanted.notify_one(),
            LedgerPlace::Shared => {}
        }
    }

    async fn exchange_until_left(self: Arc<Self>, ledger: Box<dyn SharedLedger>) {
        let exchange = async {
            loop {
                let (report, due) = {
                    let mut state = self.state.lock();
                    let report = state.machine.next_report(Moment::now(), || self.channels.context.load.totals());
                    let Some(due) = state.machine.report_due() else { return state.ledger = None };
                    (report, due)
                };
                match report {
                    Some(report) => self.apply(Input::Answer(ledger.exchange(&report).await)),
                    None => tokio::select! {
                        () = due.reached() => {}
                        () = self.report_wanted.notified() => {}
                        () = ledger.news() => self.apply(Input::LedgerNews),
                    },
                }
            }
        };
        let too_late_to_leave = async {
            self.host.background.closing().await;
            tokio::time::sleep(LEAVE_TIMEOUT).await;
        };
        tokio::select! {
            () = exchange => {}
            () = too_late_to_leave => {}
        }
    }

    fn set_timer(self: &Arc<Self>, state: &mut DriverState<H>) {
        let local_report = state.machine.report_due().filter(|_| matches!(state.ledger, Some(LedgerPlace::Local(_))));
        let wanted = state.machine.wake_at().min(local_report.unwrap_or(Moment::NEVER));
        match &mut state.timer {
            Some(timer) => {
                if wanted < *timer || !state.stage.is_active {
                    self.timer_moved.notify_one();
                }
                *timer = wanted;
            }
            None if state.stage.is_active => {
                state.timer = Some(wanted);
                self.host.runtime.spawn(self.clone().keep_time());
            }
            None => {}
        }
    }

    /// This task also keeps an active loop alive when its handles are dropped.
    async fn keep_time(self: Arc<Self>) {
        loop {
            let timer = {
                let mut state = self.state.lock();
                state.timer = state.timer.filter(|_| state.stage.is_active);
                state.timer
            };
            let Some(timer) = timer else { return };
            tokio::select! {
                () = timer.reached() => self.apply(Input::Timer),
                () = self.timer_moved.notified() => {}
            }
        }
    }
}

impl<H: Handler> DriverState<H> {
    fn take_lane(&mut self, lane: u32, context: &Arc<LoopContext>) -> Box<Lane<H>> {
        for new in self.records.len() as u32..=lane {
            self.records.push(Arc::new(LaneRecord::new(IterationClock::new(context.clone(), new))));
            self.parked.push(None);
        }
        self.parked[lane as usize].take().unwrap_or_else(|| Box::new(Lane::new(self.records[lane as usize].clone())))
    }
}

impl<H: Handler> AnyDriver for Driver<H> {
    fn command(self: Arc<Self>, command: Command) {
        self.apply(Input::Command(command));
    }

    fn recall(self: Arc<Self>, memory: SavedLoopState) {
        if let Some(starts) = &memory.starts
            && self.host.settings.fleet_server().is_none()
            && let LedgerPlace::Local(ledger) =
                self.state.lock().ledger.get_or_insert(LedgerPlace::Local(Box::default()))
        {
            ledger.inherit_starts(starts, self.host.wall_clock.now());
        }
        self.apply(Input::Recalled(memory));
    }

    fn snapshot(&self) -> LoopSnapshot {
        let state = self.state.lock();
        let version = state.machine.version();
        LoopSnapshot {
            view: state.machine.view(),
            settings: version.settings().clone(),
            digest: version.digest().map(str::to_owned),
            records: state.records.clone(),
        }
    }

    fn earliest_deadline(&self) -> Moment {
        let state = self.state.lock();
        let called = state.records.iter().filter(|lane| lane.clock.is_called());
        called.map(|lane| lane.clock.due()).min().unwrap_or(Moment::NEVER)
    }

    fn channels(&self) -> &LoopChannels {
        &self.channels
    }
}
