//! Turns one loop's notes into rows.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use super::database::Row;
use super::entry::HistoryEntry;
use super::store::{BOOK, FAILURE, HEALTH, MISSED, PASSED, PAUSED, ROLLED_BACK, RUN, STARTS};
use super::writer::{Draft, Journal};
use crate::binary::Binary;
use crate::config::LoopSettings;
use crate::event::RunOutcome;
use crate::lifecycle::{Note, PastFailure, RecalledBook, RunNote, RunProgress};
use crate::observe::{Line, Tail};
use crate::outcome::Reason;
use crate::policy::catch_up::RunBook;
use crate::supervisor::journal::LoopJournal;

/// How long what is known of a loop outlasts its last change. A yearly job must still find it.
const KEEP_FACTS: Duration = Duration::from_hours(3 * 366 * 24);
const MAX_TEXT_BYTES: usize = 2000;

struct OneLoop {
    journal: Arc<Journal>,
    name: String,
    tail: Arc<Tail>,
    /// Keeps its failures apart from those of other hosts.
    writer: u64,
    /// For each reason that has come up in the current minute, the failures so far.
    failures: Mutex<(i64, Vec<(Reason, u64)>)>,
}

impl Journal {
    pub fn for_loop(self: &Arc<Self>, name: &str, tail: Arc<Tail>) -> Box<dyn LoopJournal> {
        let writer = crate::digest::unique_number();
        Box::new(OneLoop { journal: self.clone(), name: name.to_owned(), tail, writer, failures: Mutex::default() })
    }
}

impl LoopJournal for OneLoop {
    fn note(&self, settings: &LoopSettings, note: Note) {
        if !self.journal.is_kept_for(settings) {
            return;
        }
        self.journal.add([match note {
            Note::Health(health) => self.fact(HEALTH, 0, move || json(&health)),
            Note::Paused(paused) => self.fact(PAUSED, 0, move || json(&paused)),
            Note::RolledBack(digest) => self.fact(ROLLED_BACK, 0, move || digest.clone().unwrap_or_default()),
            Note::Starts(starts) => self.fact(STARTS, 0, move || json(&starts)),
            Note::Book(book) => self.book(book),
            Note::Run(run) => self.run(settings, run),
            Note::Failure { failure, scheduled_for } => self.failure(settings, failure, scheduled_for),
            Note::Missed { missed, at } => {
                let entry = HistoryEntry {
                    scheduled_for: Some(missed.newest),
                    count: Some(missed.count),
                    ..entry(&self.name, at, "missed", missed.why)
                };
                self.history(settings, MISSED, missed.newest.to_string(), at, move || entry.clone())
            }
        }]);
    }

    fn keep_passed(&self, settings: &LoopSettings, digest: &str, file: Option<Arc<Binary>>) {
        if self.journal.is_kept_for(settings) && settings.only_run().is_none() {
            let digest = digest.to_owned();
            self.journal.add([self.fact(PASSED, 0, move || digest.clone())]);
            file.filter(|_| settings.rollback).into_iter().for_each(|file| self.journal.add_plugin(file));
        }
    }

    fn record_end(&self, settings: &LoopSettings, run: RunNote, book: Option<RunBook>) -> BoxFuture<'static, bool> {
        self.journal.add(book.map(|book| self.book(book)).into_iter().chain([self.run(settings, run)]));
        Box::pin(self.journal.flush())
    }

    fn recall_book(&self) -> BoxFuture<'static, RecalledBook> {
        let (journal, name) = (self.journal.clone(), self.name.clone());
        Box::pin(async move { journal.recall_book(&name).await })
    }
}

impl OneLoop {
    fn book(&self, book: RunBook) -> Draft {
        self.fact(BOOK, book.revision, move || json(&book))
    }

    fn run(&self, settings: &LoopSettings, RunNote { time, started, at, progress }: RunNote) -> Draft {
        // What its own host says of its end outranks what another makes of it.
        let (revision, cause, outcome, message) = match progress {
            RunProgress::Started(cause) => (0, Some(cause), None, String::new()),
            RunProgress::FoundInterrupted => {
                (1, None, Some(RunOutcome::Interrupted), "its host did not see it to its end".into())
            }
            RunProgress::Ended { cause, outcome, message } => (2, Some(cause), Some(outcome), message),
        };
        let has_failed = outcome.is_some_and(|outcome| outcome != RunOutcome::Success);
        let printed = if has_failed && cause.is_some() { self.tail.lines() } else { Vec::new() };
        let entry = HistoryEntry {
            scheduled_for: Some(time),
            started: Some(started),
            cause: cause.map(|cause| json(&cause).replace('"', "")),
            output: messages(printed.iter().filter(|line| line.ts >= started)),
            ..entry(&self.name, at, outcome.map_or("running", RunOutcome::as_str), &message)
        };
        let mut draft = self.history(settings, RUN, format!("{time} {started}"), at, move || entry.clone());
        draft.row.revision = revision;
        draft.row.failed = has_failed.into();
        draft
    }

    /// Failures of one reason in one minute share a row, so that a flood of them cannot push out last night's.
    fn failure(&self, settings: &LoopSettings, past: Arc<PastFailure>, scheduled_for: Option<Timestamp>) -> Draft {
        let (at, reason) = (past.at, past.failure.reason);
        let (minute, counts) = &mut *self.failures.lock();
        if std::mem::replace(minute, at.as_second() / 60) != *minute {
            counts.clear();
        }
        let earlier =
            counts.iter().position(|(counted, _)| *counted == reason).map(|place| counts.swap_remove(place).1);
        let count = earlier.unwrap_or(0) + 1;
        counts.push((reason, count));

        let (name, printed) = (self.name.clone(), self.tail.lines());
        self.history(settings, FAILURE, format!("{minute} {reason} {:x}", self.writer), at, move || HistoryEntry {
            scheduled_for,
            reason: Some(reason.to_string()),
            count: Some(count),
            backtrace: past.failure.backtrace.as_deref().map(shortened),
            recording: past.failure.recording.as_deref().map(str::to_owned),
            output: messages(printed.iter().filter(|line| line.iteration == Some(past.iteration))),
            ..entry(&name, at, "failure", &past.failure.message)
        })
    }

    fn fact(&self, kind: &'static str, revision: i64, body: impl Fn() -> String + Send + Sync + 'static) -> Draft {
        Draft {
            row: Row { revision, ..self.row(kind, String::new(), Timestamp::now(), KEEP_FACTS) },
            body: Box::new(body),
            oldest_kept: None,
        }
    }

    fn history(
        &self,
        settings: &LoopSettings,
        kind: &'static str,
        id: String,
        at: Timestamp,
        entry: impl Fn() -> HistoryEntry + Send + Sync + 'static,
    ) -> Draft {
        let oldest_kept = at.checked_sub(settings.keep_history).unwrap_or(Timestamp::MIN).as_millisecond();
        let row = Row { failed: 1, ..self.row(kind, id, at, settings.keep_history) };
        Draft { row, body: Box::new(move || json(&entry())), oldest_kept: Some(oldest_kept) }
    }

    fn row(&self, kind: &'static str, id: String, at: Timestamp, keep: Duration) -> Row {
        let expires = at.checked_add(keep).unwrap_or(Timestamp::MAX).as_millisecond();
        Row {
            loop_name: self.name.clone(),
            kind,
            id,
            revision: 0,
            at: at.as_millisecond(),
            expires,
            failed: 0,
            body: String::new(),
        }
    }
}

fn entry(loop_name: &str, at: Timestamp, outcome: &str, message: &str) -> HistoryEntry {
    HistoryEntry {
        loop_name: loop_name.into(),
        at,
        outcome: outcome.into(),
        message: shortened(message),
        ..HistoryEntry::default()
    }
}

fn messages<'a>(lines: impl Iterator<Item = &'a Arc<Line>>) -> Vec<String> {
    lines.map(|line| line.message.clone()).collect()
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
