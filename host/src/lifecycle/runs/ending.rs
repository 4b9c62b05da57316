//! From an open run to its end being on record.

use std::time::Duration;

use super::{Run, RunContext, RunState, Runs};
use crate::clock::Moment;
use crate::event::{EventKind, RunOutcome};
use crate::lifecycle::{Action, Note, RunNote, RunProgress};
use crate::policy::catch_up::{CatchUp, OpenRun, RunBook, whole_milliseconds};

const RECORD_TIMEOUT: Duration = Duration::from_secs(2);
/// Bounds on how often the book is told that a run is still under way, which is ten times in `catch-up-window`.
const ALIVE_NOTE_PERIODS: [Duration; 2] = [Duration::from_secs(1), Duration::from_mins(1)];

/// Each step says whether it has moved on, so that another should follow.
impl Runs {
    /// Ends the open run, if there is one.
    pub fn end<V>(&mut self, context: &mut RunContext<'_, V>, outcome: RunOutcome, message: &str) {
        let RunState::Open(run @ Run { time, started, cause, .. }) = self.state else { return };
        let now = context.now;
        let progress = RunProgress::Ended { cause, outcome, message: message.into() };
        let note = RunNote { time, started, at: now.wall, progress };
        self.tend_book(context, run, outcome == RunOutcome::Interrupted);
        self.free_since = Some(now.wall);
        if outcome == RunOutcome::Interrupted {
            context.actions.push_back(Action::Note(Note::Run(note)));
            return self.announce_end(context, run, outcome);
        }
        let closed = self.book.and_then(|book| closed(book, context, run, outcome));
        self.book = closed.map(|book| RunBook { revision: book.revision + 1, ..book }).or(self.book);
        self.request += 1;
        context.actions.push_back(Action::RecordEnd { request: self.request, run: note, book: closed.and(self.book) });
        let run = Run { is_in_book: closed.is_some(), ..run };
        self.state = RunState::Recording { run, outcome, until: now.moment + RECORD_TIMEOUT, is_kept: None };
    }

    pub(super) fn keep_open<V>(&mut self, context: &mut RunContext<'_, V>, run: Run) -> bool {
        if context.now.moment >= self.wake_at {
            self.tend_book(context, run, false);
            self.wake_at = Moment::NEVER;
            if let Some(timetable) = context.settings.timetable() {
                self.sleep(context.now, &timetable, Duration::ZERO);
            }
            self.wake_at = self.wake_at.min(context.now.moment + alive_note_period(context));
        }
        let interruptions = [
            (context.tenure() != Some(run.tenure), "its host could not renew its lease"),
            (context.closes_by.is_some(), "its loop was stopped"),
            (context.paused && !run.passes_pause, "its loop was paused"),
            (context.settings.schedule.is_none(), "its loop no longer has a schedule"),
        ];
        let Some((_, why)) = interruptions.into_iter().find(|(applies, _)| *applies && !context.is_running) else {
            return false;
        };
        self.end(context, RunOutcome::Interrupted, why);
        true
    }

    pub(super) fn await_journal<V>(
        &mut self,
        context: &mut RunContext<'_, V>,
        run: Run,
        outcome: RunOutcome,
        until: Moment,
        is_kept: Option<bool>,
    ) -> bool {
        self.wake_at = until.min(context.closes_by.unwrap_or(Moment::NEVER));
        if is_kept.is_none() && context.now.moment < self.wake_at {
            return false;
        }
        let (Some(book), Some(lease)) = (self.book.filter(|_| run.is_in_book), context.membership.lease()) else {
            self.announce_end(context, run, outcome);
            return true;
        };
        self.state = RunState::Confirming { run, outcome, until: context.now.moment + lease };
        if context.tenure() == Some(run.tenure) {
            context.membership.write_book(book);
            if self.is_journal_shared && is_kept == Some(true) {
                self.announce_end(context, run, outcome);
            }
        }
        true
    }

    pub(super) fn await_ledger<V>(
        &mut self,
        context: &mut RunContext<'_, V>,
        run: Run,
        outcome: RunOutcome,
        until: Moment,
    ) -> bool {
        self.wake_at = until.min(context.closes_by.unwrap_or(Moment::NEVER));
        let has_lock = context.tenure() == Some(run.tenure);
        if has_lock && context.membership.run_lock().is_written() {
            self.announce_end(context, run, outcome);
        } else if !has_lock || context.now.moment >= self.wake_at {
            self.unrecorded = Some((run, outcome));
            self.state = RunState::Idle;
        }
        !matches!(self.state, RunState::Confirming { .. })
    }

    /// With the lock back, closes a run that ended without it, unless another host has since.
    pub(super) fn record_late<V>(
        &mut self,
        context: &mut RunContext<'_, V>,
        book: RunBook,
        run: Run,
        outcome: RunOutcome,
    ) {
        let is_still_open = book.open.is_some_and(|open| open.time == run.time);
        let mut book = closed(book, context, run, outcome).filter(|_| is_still_open).unwrap_or(book);
        if run.was_settled {
            // The book may have been begun afresh, by a host whose clock is behind.
            book.settled = book.settled.max(run.time);
        }
        self.write(context, book);
        self.state = RunState::Confirming { run, outcome, until: context.now.moment + RECORD_TIMEOUT };
    }

    /// As far as any other host can tell, a run whose end is not on record was interrupted.
    pub(super) fn abandon_unrecorded<V>(&mut self, context: &mut RunContext<'_, V>) {
        if let Some((run, _)) = self.unrecorded.take() {
            self.announce_end(context, run, RunOutcome::Interrupted);
        }
    }

    fn announce_end<V>(&mut self, context: &mut RunContext<'_, V>, run: Run, outcome: RunOutcome) {
        self.tally.ended[outcome as usize] += 1;
        context.emit(EventKind::RunEnded { scheduled_for: run.time, outcome });
        context.membership.pass_on_run_lock();
        self.state = RunState::Idle;
    }

    /// Misses the times that have come during the run, and notes that it is under way if that is due or it is ending.
    fn tend_book<V>(&mut self, context: &mut RunContext<'_, V>, run: Run, is_last_sign: bool) {
        let Some(before) = self.book.filter(|_| run.is_in_book && context.tenure() == Some(run.tenure)) else { return };
        let (mut book, now) = (before, whole_milliseconds(context.now.wall));
        if let Some(timetable) = context.settings.timetable().filter(|timetable| timetable.catch_up != CatchUp::All) {
            book = self.under_own_schedule(book, &timetable, now);
            let missed = timetable.miss_until(&mut book, context.now.wall, "it came during another run");
            self.report_missed(context, missed);
        }
        let is_due = |open: OpenRun| now.duration_since(open.alive).unsigned_abs() >= alive_note_period(context);
        if book != before || is_last_sign || book.open.is_some_and(is_due) {
            let open = book.open.map(|open| OpenRun { alive: now, ..open });
            self.write(context, RunBook { open, ..book });
        }
    }
}

/// The book once a run has ended, if that changes it. A run by hand settles a time only if that is the one now owed.
fn closed<V>(book: RunBook, context: &RunContext<'_, V>, run: Run, outcome: RunOutcome) -> Option<RunBook> {
    let is_success = outcome == RunOutcome::Success;
    let ended = RunBook {
        last_ended: Some(run.time),
        last_success: is_success.then(|| whole_milliseconds(context.now.wall)).or(book.last_success),
        ..book
    };
    if book.open.is_some_and(|open| open.time == run.time) && (run.is_in_book || is_success) {
        return Some(RunBook { open: None, ..ended });
    }
    let next = context.settings.schedule.as_ref()?.next_after(book.settled, &context.settings.timezone);
    (is_success && next == Some(run.time) && run.time <= context.now.wall)
        .then_some(RunBook { settled: run.time, ..ended })
}

fn alive_note_period<V>(context: &RunContext<'_, V>) -> Duration {
    (context.settings.catch_up_window / 10).clamp(ALIVE_NOTE_PERIODS[0], ALIVE_NOTE_PERIODS[1])
}
