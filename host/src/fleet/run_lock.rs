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
        // A book is sent until a reply comes. Under a new hold of the lock, it would replace what others wrote since.
        self.is_passing_on |= !is_wanted && self.unwritten.is_some();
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use jiff::Timestamp;

    use super::*;

    #[test]
    fn it_does_not_ask_again_while_a_book_of_its_last_hold_may_be_sent() {
        let reply = |has_lock| Reply {
            granted: 0,
            limit: 1,
            maximum: 1,
            obstacle: None,
            news_in: Duration::MAX,
            has_lock,
            holder: None,
            book: None,
            stepped: false,
            ended: None,
        };
        let mut lock = RunLock::default();
        lock.set_wanted(true);
        lock.absorb(lock.request(), &reply(true));
        lock.write(RunBook {
            revision: 1,
            schedule: 1,
            settled: Timestamp::UNIX_EPOCH,
            open: None,
            queued: None,
            last_ended: None,
            last_success: None,
        });
        lock.set_wanted(false);

        // The ledger may have heard that, and given the lock to another host.
        lock.set_wanted(true);
        let sent = lock.request();
        assert!(sent.book.is_some() && !sent.locks_runs);
        lock.absorb(sent, &reply(false));
        assert!(lock.request().book.is_none() && lock.request().locks_runs);
    }
}
