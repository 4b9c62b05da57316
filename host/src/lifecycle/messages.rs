//! What goes into a loop's machine, and what comes out.

use std::time::Duration;

use jiff::Timestamp;

use super::notes::{Health, Note, RecalledBook, RunNote, SavedLoopState};
use super::permit::Permit;
use crate::clock::Moment;
use crate::config::OnGiveUp;
use crate::event::EventKind;
use crate::fleet::{Answer, Throttle};
use crate::outcome::{Failure, Outcome};
use crate::policy::catch_up::RunBook;
use crate::policy::flapping::FlapHistory;

#[derive(Debug)]
pub enum Input<V> {
    Command(Command),
    /// New code, new settings or both, for every iteration that starts from now on.
    Deploy(V),
    Ended(EndedIteration<V>),
    /// A stop was requested while the lane was still getting ready, so the handler was not called.
    Unstarted(Permit<V>),
    /// What came of the last report to the ledger.
    Answer(Answer),
    /// The ledger may have something new for this host.
    LedgerNews,
    /// What earlier processes left in the journal. It is of no use once an iteration has ended.
    Recalled(SavedLoopState),
    /// The answer to [`Action::RecallBook`].
    BookRecalled {
        request: u64,
        book: RecalledBook,
    },
    /// The answer to [`Action::RecordEnd`].
    EndRecorded {
        request: u64,
        is_kept: bool,
    },
    /// Time has passed.
    Timer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Start,
    SetPaused(bool),
    /// Ends a pause, and restarts a loop that has given up.
    Resume,
    /// Asks for one iteration, even during a wait or a pause. Requests that are still waiting merge.
    Trigger,
    /// Says that there may be new work. It ends a `wait`, and nothing else.
    Wake,
    /// Ends the loop for good. What still runs at this moment is cut off.
    Drain(Moment),
    /// Ends the loop without cutting anything off. A deploy brings it back.
    Remove,
    /// Nobody is left who could start or resume it.
    Disown,
}

#[derive(Debug)]
pub struct EndedIteration<V> {
    pub permit: Permit<V>,
    pub outcome: Outcome,
    pub end: Moment,
    /// The least wait that the handler asked for, should it fail.
    pub retry_after: Duration,
    /// The handler asked whether a stop was requested, and was told that it was.
    pub was_told_to_stop: bool,
}

#[derive(Debug)]
pub enum Action<V> {
    /// Run an iteration, and report its end.
    Run(Permit<V>),
    /// Drop what this idle lane has kept, so that its next iteration has a new instance.
    Discard {
        lane: u32,
    },
    Emit(EventKind),
    Note(Note),
    /// Keep this version's code, for a later process to go back to.
    KeepPassed(V),
    RecallBook {
        request: u64,
    },
    /// Write the end of a run and the book that says so, together and durably.
    RecordEnd {
        request: u64,
        run: RunNote,
        book: Option<RunBook>,
    },
}

/// What running iterations must know, as it stands after an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signals {
    /// Changes whenever a lane must report before it repeats.
    pub revision: u64,
    pub stop_requested: bool,
    /// When a drain cuts off running iterations.
    pub cutoff: Moment,
    /// When iterations that hold slots must stop, unless it is extended first.
    pub slots_valid_until: Moment,
}

/// Where a loop is in its life, as far as that bears on its host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stage {
    /// It has started, and has not ended.
    pub is_active: bool,
    pub ending: Option<Ending>,
    /// It has given up, and its setting is `exit`. Other lanes may still be finishing.
    pub wants_exit: bool,
    /// It is not active, and nothing that knows of it will start it again.
    pub is_disposable: bool,
}

/// How a loop ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Every lane returned `done`, or `max-iterations` was reached with a success.
    Finished,
    /// It was asked to stop, and its running iterations finished.
    Stopped,
    /// It was asked to stop, and an iteration did not finish in time.
    CutOff,
    /// It reached `max-iterations`, and the last iteration to end had failed.
    LastFailed(Failure),
    /// It met a fatal failure or `max-failures`, as this says.
    GaveUp(String),
}

/// A loop as status shows it.
#[derive(Clone, Debug)]
pub struct View {
    pub ending: Option<Ending>,
    pub gave_up: Option<GaveUp>,
    pub paused: bool,
    /// A reload has dropped it from the file.
    pub is_removed: bool,
    /// Lanes that wait for the fleet.
    pub deferred: u32,
    pub next_start: Option<NextStart>,
    pub health: Health,
    /// `None` without a schedule.
    pub runs: Option<RunTally>,
    pub throttle: Option<Throttle>,
    /// The digest of the code that was last rolled back.
    pub barred: Option<String>,
    pub is_on_probation: bool,
    pub flaps: FlapHistory,
}

#[derive(Clone, Debug)]
pub struct GaveUp {
    pub why: String,
    /// What followed, which is `Stop` where a restart could not help.
    pub action: OnGiveUp,
}

#[derive(Clone, Copy, Debug)]
pub enum NextStart {
    AfterWait(Moment),
    Scheduled(Timestamp),
}

/// What has become of a loop's runs in this process.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunTally {
    /// In the order of `RunOutcome::ALL`.
    pub ended: [u64; 3],
    pub missed: u64,
    pub last_missed: Option<Timestamp>,
    /// When the oldest time that is neither run nor missed is due. In the past, it is overdue.
    pub next_due: Option<Timestamp>,
}
