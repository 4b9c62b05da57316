//! The runs of a loop with a schedule.
//!
//! Whoever holds the lock on runs settles the [`RunBook`] and makes at most one run; in a fleet of one process that is
//! always this host. The book is kept in the ledger and copied to the journal, from where it comes back if the ledger is
//! lost. Missed times are logged before the book says so, and the end of a run after, so that a crash can repeat a
//! report, but can neither hide a missed time nor repeat a run that was logged as finished.

mod ending;
mod opening;

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

use super::messages::{Action, RunTally};
use super::notes::{Note, RecalledBook};
use crate::clock::{Moment, Now};
use crate::config::LoopSettings;
use crate::event::{EventKind, RunCause, RunOutcome};
use crate::fleet::{Membership, StoredBook};
use crate::policy::catch_up::{Missed, RunBook, Timetable};

/// Sleeps are on the monotonic clock, so this bounds how long a jump of the wall clock goes unnoticed.
const MAX_SLEEP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Runs {
    /// Every host of the fleet reads the same journal.
    is_journal_shared: bool,
    state: RunState,
    /// The latest that this host knows of.
    book: Option<RunBook>,
    /// It has been written to the ledger, and not yet to the journal.
    needs_copying: bool,
    /// Since when this host has had its schedule, and whether it has said so in the book.
    scheduled_since: Option<Timestamp>,
    has_told_schedule: bool,
    free_since: Option<Timestamp>,
    paused_until: Option<Timestamp>,
    was_paused: bool,
    /// When this host first found the ledger without a book. Nobody can have run a later time.
    book_missing_since: Option<Timestamp>,
    /// A run that ended, and whose lock was lost before that was on record.
    unrecorded: Option<(Run, RunOutcome)>,
    /// Numbers requests to the journal.
    request: u64,
    wake_at: Moment,
    next_time: Option<Timestamp>,
    tally: RunTally,
}

#[derive(Clone, Copy, Default)]
enum RunState {
    #[default]
    Idle,
    /// It holds the lock, and has asked the journal for the book.
    Recalling {
        tenure: u64,
        until: Moment,
        answer: Option<RecalledBook>,
    },
    Open(Run),
    /// The run has ended, and the journal is being told.
    Recording {
        run: Run,
        outcome: RunOutcome,
        until: Moment,
        is_kept: Option<bool>,
    },
    /// The next holder of the lock may not find it in the journal, so the ledger must have it first.
    Confirming {
        run: Run,
        outcome: RunOutcome,
        until: Moment,
    },
}

#[derive(Clone, Copy)]
struct Run {
    time: Timestamp,
    cause: RunCause,
    started: Timestamp,
    tenure: u64,
    /// It was asked for during a pause.
    passes_pause: bool,
    /// False for the one run of `--once`, which nobody is to resume.
    is_in_book: bool,
    /// The book had settled every time up to its own. A triggered run, even when it is resumed, may be ahead of that.
    was_settled: bool,
}

/// The rest of the machine, for one step.
pub struct RunContext<'a, V> {
    pub now: Now,
    pub settings: &'a LoopSettings,
    pub membership: &'a mut Membership,
    pub actions: &'a mut VecDeque<Action<V>>,
    pub paused: bool,
    pub triggered: bool,
    /// The loop is ending, and waits until then at most for the record of a run.
    pub closes_by: Option<Moment>,
    pub is_running: bool,
}

impl Runs {
    pub fn new(is_journal_shared: bool) -> Self {
        Self { is_journal_shared, ..Self::default() }
    }

    pub fn open_time(&self) -> Option<Timestamp> {
        if let RunState::Open(run) = self.state { Some(run.time) } else { None }
    }

    pub fn passes_pause(&self) -> bool {
        matches!(self.state, RunState::Open(run) if run.passes_pause)
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.state, RunState::Idle)
    }

    /// Whether it has something to do, and is not just waiting for another host's run to end.
    pub fn is_waiting_for_fleet(&self, membership: &Membership) -> bool {
        self.is_idle() && membership.run_lock().is_wanted() && self.book.is_none_or(|book| book.open.is_none())
    }

    pub fn next_time(&self) -> Option<Timestamp> {
        self.next_time
    }

    pub fn last_success(&self) -> Option<Timestamp> {
        self.book?.last_success
    }

    pub fn tally(&self) -> RunTally {
        self.tally
    }

    pub fn has_ended_any(&self) -> bool {
        self.tally.ended.iter().any(|count| *count > 0)
    }

    pub fn wake_at(&self) -> Moment {
        self.wake_at
    }

    /// The loop starts, so what has come so far came while it could not run.
    pub fn start(&mut self) {
        self.free_since = None;
    }

    pub fn reschedule(&mut self) {
        self.scheduled_since = None;
        self.has_told_schedule = false;
        self.wake_at = Moment::ZERO;
    }

    pub fn book_recalled(&mut self, request: u64, book: RecalledBook) {
        if let RunState::Recalling { answer, .. } = &mut self.state
            && request == self.request
        {
            *answer = Some(book);
        }
    }

    pub fn end_recorded(&mut self, request: u64, was_kept: bool) {
        if let RunState::Recording { is_kept, .. } = &mut self.state
            && request == self.request
        {
            *is_kept = Some(was_kept);
        }
    }

    /// Does whatever the time, the ledger and the journal now allow, and says whether a run has just opened.
    pub fn advance<V>(&mut self, context: &mut RunContext<'_, V>) -> bool {
        if context.paused || std::mem::replace(&mut self.was_paused, false) {
            self.was_paused = context.paused;
            self.paused_until = Some(context.now.wall);
        }
        if context.membership.run_lock().is_written() && std::mem::take(&mut self.needs_copying) {
            context.actions.extend(context.stored_book().map(|book| Action::Note(Note::Book(book))));
        }
        let mut has_opened = false;
        loop {
            let has_moved_on = match self.state {
                RunState::Idle => self.look_for_work(context),
                RunState::Recalling { tenure, until, answer } => self.await_recall(context, tenure, until, answer),
                RunState::Open(run) => self.keep_open(context, run),
                RunState::Recording { run, outcome, until, is_kept } => {
                    self.await_journal(context, run, outcome, until, is_kept)
                }
                RunState::Confirming { run, outcome, until } => self.await_ledger(context, run, outcome, until),
            };
            if !has_moved_on {
                return has_opened && self.open_time().is_some();
            }
            has_opened |= self.open_time().is_some();
        }
    }

    /// Keeps a changed book. The caller holds the lock.
    fn write<V>(&mut self, context: &mut RunContext<'_, V>, book: RunBook) {
        let book = RunBook { revision: book.revision + 1, ..book };
        self.book = Some(book);
        if context.membership.lease().is_some() {
            context.membership.write_book(book);
            self.needs_copying = true;
        } else {
            context.actions.push_back(Action::Note(Note::Book(book)));
        }
    }

    fn report_missed<V>(&mut self, context: &mut RunContext<'_, V>, missed: impl IntoIterator<Item = Missed>) {
        for missed @ Missed { newest, count, why } in missed {
            self.tally.missed += count;
            self.tally.last_missed = Some(context.now.wall);
            context.emit(EventKind::RunMissed { scheduled_for: newest, count, message: why.into() });
            context.actions.push_back(Action::Note(Note::Missed { missed, at: context.now.wall }));
        }
    }

    /// The book under this host's schedule. Times of a new schedule are owed only from when the host was given it.
    fn under_own_schedule(&mut self, book: RunBook, timetable: &Timetable<'_>, now: Timestamp) -> RunBook {
        let fresh = RunBook::new(*self.scheduled_since.get_or_insert(now), timetable);
        if book.schedule == fresh.schedule {
            return book;
        }
        RunBook { schedule: fresh.schedule, settled: book.settled.max(fresh.settled), ..book }
    }

    /// Sets the timer for the next scheduled time, and `grace` after it.
    fn sleep(&mut self, now: Now, timetable: &Timetable<'_>, grace: Duration) {
        let known = self.book.unwrap_or_else(|| RunBook::new(self.scheduled_since.unwrap_or(now.wall), timetable));
        let book = self.under_own_schedule(known, timetable, now.wall);
        self.tally.next_due = timetable.next_due(&book);
        let to_come = |by: Duration| {
            let passed = now.wall.checked_sub(timetable.delay.saturating_add(by)).unwrap_or(Timestamp::MIN);
            timetable.next_due(&RunBook { settled: book.settled.max(passed), ..book })?.checked_add(by).ok()
        };
        self.next_time = self.tally.next_due.filter(|due| *due > now.wall).or_else(|| to_come(Duration::ZERO));
        let wake = if grace.is_zero() { self.next_time } else { to_come(grace) };
        self.wake_at =
            now.moment + wake.map_or(MAX_SLEEP, |wake| wake.duration_since(now.wall).unsigned_abs().min(MAX_SLEEP));
    }
}

impl<V> RunContext<'_, V> {
    fn tenure(&self) -> Option<u64> {
        self.membership.run_lock_tenure(self.now.moment)
    }

    fn stored_book(&self) -> Option<RunBook> {
        if let Some(StoredBook::Present(book)) = self.membership.run_lock().book() { Some(book) } else { None }
    }

    fn emit(&mut self, event: EventKind) {
        self.actions.push_back(Action::Emit(event));
    }
}
