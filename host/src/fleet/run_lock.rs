//! One host's side of the lock on a loop's runs, and of the book that it guards.

use super::exchange::Reply;
use crate::policy::catch_up::RunBook;

#[derive(Default)]
pub struct RunLock {
    is_wanted: bool,
    is_held: bool,
    /// It has let go, and does not ask again until the ledger knows.
    is_passing_on: bool,
    /// What the ledger had at its last reply, once there has been one.
    stored: Option<StoredBook>,
    unwritten: Option<RunBook>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredBook {
    Missing,
    Present(RunBook),
}

/// The lock's part of a report.
#[derive(Clone, Copy)]
pub struct LockRequest {
    pub locks_runs: bool,
    pub book: Option<RunBook>,
}

impl RunLock {
    pub fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    pub fn is_held(&self) -> bool {
        self.is_held
    }

    pub fn is_written(&self) -> bool {
        self.unwritten.is_none()
    }

    /// The book as the ledger has it, or is about to.
    pub fn book(&self) -> Option<StoredBook> {
        self.unwritten.map(StoredBook::Present).or(self.stored)
    }

    pub fn set_wanted(&mut self, is_wanted: bool) {
        self.is_wanted = is_wanted;
        self.is_held &= is_wanted;
    }

    /// Lets go even if it still wants the lock, so that a host with a backlog cannot keep it from the others.
    pub fn pass_on(&mut self) {
        self.is_passing_on |= std::mem::take(&mut self.is_held);
    }

    pub fn write(&mut self, book: RunBook) {
        self.unwritten = Some(book);
    }

    pub fn request(&self) -> LockRequest {
        LockRequest { locks_runs: self.is_wanted && !self.is_passing_on, book: self.unwritten }
    }

    pub fn absorb(&mut self, sent: LockRequest, reply: &Reply) {
        self.is_passing_on &= sent.locks_runs;
        self.is_held = reply.has_lock && self.request().locks_runs;
        self.stored = Some(reply.book.map_or(StoredBook::Missing, StoredBook::Present));
        self.unwritten = self.unwritten.filter(|book| Some(*book) != sent.book);
    }

    /// The session that held it, or might have, is over.
    pub fn lapse(&mut self) {
        self.is_held = false;
        self.unwritten = None;
    }
}
