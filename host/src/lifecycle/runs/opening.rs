//! From an idle host to an open run: noticing work, taking the lock, finding the book and settling it.

use std::time::Duration;

use jiff::Timestamp;

use super::{Run, RunContext, RunState, Runs};
use crate::clock::Moment;
use crate::event::{EventKind, RunCause};
use crate::fleet::StoredBook;
use crate::lifecycle::{Action, Note, RecalledBook, RunNote, RunProgress};
use crate::policy::catch_up::{Missed, OpenRun, RunBook, Situation, Timetable, whole_milliseconds};

/// How late, beside a lease, a host that was free may start a run without that being a catch-up.
const LATENESS: Duration = Duration::from_mins(1);
const RECALL_TIMEOUT: Duration = Duration::from_secs(5);
const UNKNOWN: &str = "the fleet has lost its record of runs, so nobody can tell whether it was run";

/// Each step says whether it has moved on, so that another should follow.
impl Runs {
    pub(super) fn look_for_work<V>(&mut self, context: &mut RunContext<'_, V>) -> bool {
        let is_spent = context.settings.only_run().is_some() && self.has_ended_any();
        let Some(timetable) = context.settings.timetable().filter(|_| context.closes_by.is_none() && !is_spent) else {
            self.abandon_unrecorded(context);
            context.membership.want_run_lock(false);
            self.wake_at = Moment::NEVER;
            return false;
        };
        let now = context.now;
        self.scheduled_since.get_or_insert(now.wall);
        self.free_since = Some(self.free_since.map_or(now.wall, |since| since.min(now.wall)));
        let has_news = self.follow_ledger(context);
        // A paused host leaves a time to any other that is not paused, before it counts it as missed.
        let grace = context.membership.lease().filter(|_| context.paused).unwrap_or_default();
        let has_work = (context.membership.run_lock().is_wanted() && context.tenure().is_none() && !has_news)
            || self.has_work(context, &timetable, grace);
        context.membership.want_run_lock(has_work);
        let Some(tenure) = context.tenure().filter(|_| has_work) else {
            self.paused_until = self.paused_until.filter(|_| has_work || context.paused);
            self.sleep(now, &timetable, grace);
            return false;
        };

        // A run that is open in the ledger may have ended just before its host died, which only the journal would know.
        if self.current_book(context).is_none_or(|book| book.open.is_some() && self.is_journal_shared) {
            self.request += 1;
            context.actions.push_back(Action::RecallBook { request: self.request });
            self.state = RunState::Recalling { tenure, until: now.moment + RECALL_TIMEOUT, answer: None };
        } else {
            self.use_lock(context, &timetable, tenure, RecalledBook::Nothing);
        }
        true
    }

    pub(super) fn await_recall<V>(
        &mut self,
        context: &mut RunContext<'_, V>,
        tenure: u64,
        until: Moment,
        answer: Option<RecalledBook>,
    ) -> bool {
        let may_go_on = context.tenure() == Some(tenure) && context.closes_by.is_none();
        match (context.settings.timetable().filter(|_| may_go_on), answer) {
            (Some(_), None) if context.now.moment < until => {
                self.wake_at = until;
                return false;
            }
            (Some(timetable), answer) => {
                self.use_lock(context, &timetable, tenure, answer.unwrap_or(RecalledBook::Unknown))
            }
            (None, _) => self.state = RunState::Idle,
        }
        true
    }

    /// Takes in the ledger's book, and says whether it has changed.
    fn follow_ledger<V>(&mut self, context: &RunContext<'_, V>) -> bool {
        match context.membership.run_lock().book() {
            Some(StoredBook::Present(book)) => {
                self.book_missing_since = None;
                self.book.replace(book) != Some(book)
            }
            Some(StoredBook::Missing) => {
                self.book_missing_since.get_or_insert(context.now.wall);
                false
            }
            None => false,
        }
    }

    /// The book, unless it has yet to be found or made.
    fn current_book<V>(&self, context: &RunContext<'_, V>) -> Option<RunBook> {
        if context.membership.lease().is_some() { context.stored_book() } else { self.book }
    }

    fn has_work<V>(&mut self, context: &RunContext<'_, V>, timetable: &Timetable<'_>, grace: Duration) -> bool {
        // Iterations that began before the loop had a schedule must end first.
        if context.is_running {
            return false;
        }
        let is_asked = context.triggered || context.settings.only_run().is_some() || self.unrecorded.is_some();
        let Some(known) = self.current_book(context).filter(|_| !is_asked) else { return true };
        let book = self.under_own_schedule(known, timetable, context.now.wall);
        let mut planned = book;
        let plan = timetable.plan(&mut planned, self.situation(context, grace));
        plan.run.is_some() || planned != book || (book != known && !self.has_told_schedule)
    }

    fn situation<V>(&self, context: &RunContext<'_, V>, grace: Duration) -> Situation {
        let now = context.now.wall.checked_sub(grace).unwrap_or(Timestamp::MIN);
        Situation {
            now,
            free_since: self.free_since.unwrap_or(now),
            lateness: LATENESS + context.membership.lease().unwrap_or_default(),
            paused_until: self.paused_until.map(|until| until.min(now)),
            is_paused: context.paused,
        }
    }

    fn use_lock<V>(
        &mut self,
        context: &mut RunContext<'_, V>,
        timetable: &Timetable<'_>,
        tenure: u64,
        recalled: RecalledBook,
    ) {
        self.state = RunState::Idle;
        if context.is_running {
            return;
        }
        let (now, stored) = (whole_milliseconds(context.now.wall), self.current_book(context));
        let run = |time, cause, is_in_book| Run {
            time,
            cause,
            started: now,
            tenure,
            passes_pause: context.paused,
            is_in_book,
            was_settled: false,
        };
        if let (Some(time), None) = (context.settings.only_run(), self.unrecorded) {
            self.book = stored.or(if let RecalledBook::Found(book) = recalled { Some(book) } else { None });
            let run = Run { passes_pause: true, ..run(time, RunCause::Manual, false) };
            return self.open(context, run);
        }
        let manual = run(now, RunCause::Manual, true);

        let mut book = self.find_book(context, timetable, recalled);
        if let Some((run, outcome)) = self.unrecorded.take() {
            return self.record_late(context, book, Run { tenure, ..run }, outcome);
        }
        if let Some(OpenRun { time, started, alive }) = book.open {
            let run = RunNote { time, started, at: alive, progress: RunProgress::FoundInterrupted };
            context.actions.push_back(Action::Note(Note::Run(run)));
        }
        book = self.under_own_schedule(book, timetable, now);
        self.has_told_schedule = true;
        let plan = timetable.plan(&mut book, self.situation(context, Duration::ZERO));
        self.paused_until = self.paused_until.filter(|_| context.paused);
        self.report_missed(context, plan.missed);

        // In a pause a trigger takes up an interrupted run, since a new one would take its place in the book.
        let triggered = book.open.map_or((now, RunCause::Manual), |open| (open.time, RunCause::Resumed));
        let chosen = plan.run.or(context.triggered.then_some(triggered));
        book.open = chosen.map(|(time, _)| OpenRun { time, started: now, alive: now }).or(book.open);
        if Some(book) != stored {
            self.write(context, book);
        }
        if let Some((time, cause)) = chosen {
            self.open(context, Run { time, cause, was_settled: time <= book.settled, ..manual });
        }
    }

    /// The book to go on from, given what the journal has.
    fn find_book<V>(
        &mut self,
        context: &mut RunContext<'_, V>,
        timetable: &Timetable<'_>,
        recalled: RecalledBook,
    ) -> RunBook {
        let copy = if let RecalledBook::Found(book) = recalled { Some(book) } else { None };
        if let Some(book) = self.current_book(context) {
            // A host that was cut off may have written ahead in the journal, which takes no lower revision after that.
            let merged =
                |copy: RunBook| RunBook { revision: book.revision.max(copy.revision), ..book.with_end_from(copy) };
            return copy.map_or(book, merged);
        }
        // Revisions come from hosts' clocks whenever a book starts afresh, so they only settle a tie.
        let (now, known) = (context.now.wall, copy.into_iter().chain(self.book));
        let furthest = known.clone().max_by_key(|book| (book.settled, book.revision));
        let first = RunBook::new(self.scheduled_since.unwrap_or(now), timetable);
        let mut book = known.clone().fold(furthest.unwrap_or(first), RunBook::with_end_from);
        book.revision = known.map(|book| book.revision).fold(now.as_millisecond(), i64::max);
        let is_certain =
            context.membership.lease().is_none() || (self.is_journal_shared && recalled != RecalledBook::Unknown);
        if !is_certain {
            let own = self.unrecorded.map(|(run, _)| run.time);
            let doubtful =
                [book.open.take().map(|open| open.time).filter(|time| Some(*time) != own), book.queued.take()];
            self.report_missed(
                context,
                doubtful.into_iter().flatten().map(|newest| Missed { newest, count: 1, why: UNKNOWN }),
            );
            book = self.under_own_schedule(book, timetable, now);
            let missed = timetable.miss_until(&mut book, self.book_missing_since.unwrap_or(now), UNKNOWN);
            self.report_missed(context, missed);
        }
        book
    }

    fn open<V>(&mut self, context: &mut RunContext<'_, V>, run: Run) {
        let Run { time, cause, started, .. } = run;
        context.emit(EventKind::RunStarted { scheduled_for: time, cause });
        let note = RunNote { time, started, at: started, progress: RunProgress::Started(cause) };
        context.actions.push_back(Action::Note(Note::Run(note)));
        self.state = RunState::Open(run);
        self.wake_at = Moment::ZERO;
    }
}
