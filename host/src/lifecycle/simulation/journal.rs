//! Journals that take time to answer, and forget what a killed host had not written.

use std::collections::VecDeque;

use super::versions::FakeVersion;
use crate::clock::Moment;
use crate::lifecycle::{Input, RecalledBook};
use crate::policy::catch_up::RunBook;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JournalKind {
    None,
    /// Each host has its own, which its successor takes over.
    Own,
    Shared,
}

#[derive(Clone, Copy)]
pub enum JournalCall {
    Write { book: Option<RunBook>, request: Option<u64> },
    Read { request: u64 },
}

/// One process's calls, which are served in order.
#[derive(Default)]
pub struct JournalCalls(VecDeque<(Moment, JournalCall)>);

impl JournalCalls {
    pub fn add(&mut self, done: Moment, call: JournalCall) {
        self.0.push_back((done, call));
    }

    pub fn next_done(&self) -> Moment {
        self.0.front().map_or(Moment::NEVER, |(done, _)| *done)
    }

    /// Serves the first from `stored`, which is `None` without a journal, and gives its answer if it has one.
    pub fn serve(&mut self, stored: Option<&mut Option<RunBook>>) -> Option<Input<FakeVersion>> {
        match self.0.pop_front()?.1 {
            JournalCall::Read { request } => {
                let book = stored.and_then(|stored| *stored).map_or(RecalledBook::Nothing, RecalledBook::Found);
                Some(Input::BookRecalled { request, book })
            }
            JournalCall::Write { book, request } => {
                let is_kept = stored.is_some();
                if let Some(stored) = stored {
                    *stored = stored.iter().copied().chain(book).max_by_key(|book| book.revision);
                }
                request.map(|request| Input::EndRecorded { request, is_kept })
            }
        }
    }
}
