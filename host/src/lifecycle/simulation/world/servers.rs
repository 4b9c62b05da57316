//! The ledger and the journals, and the network between them and the hosts.

use super::{Exchange, LEASE, World};
use crate::fleet::{Answer, Report};
use crate::lifecycle::Input;
use crate::lifecycle::simulation::journal::{JournalCall, JournalKind};

impl World {
    pub(super) fn advance_exchange(&mut self, index: usize) {
        let is_shared = self.settings.redis.is_some();
        let delay = self.millis(if is_shared { &[0, 2, 2, 300] } else { &[0] });
        let host = &mut self.hosts[index];
        let is_cut_off = is_shared && self.now < host.cut_off_until;
        let timed_out = (self.now + LEASE / 4, Exchange::Returning(Answer::Unreachable));
        let next = match host.exchange.take() {
            None => host
                .machine
                .next_report(self.now, || host.load)
                .map(|report| (self.now + delay, Exchange::Sent(report))),
            Some((_, Exchange::Sent(report))) if is_cut_off => {
                if self.random.u8(..4) == 0 {
                    self.strays.push((host.cut_off_until + delay, report));
                }
                Some(timed_out)
            }
            Some((_, Exchange::Sent(report))) => Some((self.now + delay, Exchange::Returning(self.deliver(&report)))),
            Some((_, Exchange::Returning(answer))) => {
                return self.give(index, Input::Answer(if is_cut_off { Answer::Unreachable } else { answer }));
            }
        };
        self.hosts[index].exchange = next;
    }

    pub(super) fn deliver(&mut self, report: &Report) -> Answer {
        let answer = self.ledger.exchange(self.now, report);
        if let Answer::Reply(reply) = &answer
            && !self.is_journal_the_record()
        {
            reply.book.iter().for_each(|book| self.times.stored(book));
        }
        for member in self.ledger.take_members_with_news() {
            let reachable = self.hosts.iter().position(|host| host.member == member && self.now >= host.cut_off_until);
            reachable.into_iter().for_each(|host| self.give(host, Input::LedgerNews));
        }
        answer
    }

    pub(super) fn serve_journal(&mut self, host: usize) {
        let place = if self.journal_kind == JournalKind::Shared { 0 } else { host };
        let stored = (self.journal_kind != JournalKind::None).then_some(&mut self.journals[place]);
        let answer = self.hosts[host].journal_calls.serve(stored);
        if self.is_journal_the_record() {
            self.journals[place].iter().for_each(|book| self.times.stored(book));
        }
        answer.into_iter().for_each(|answer| self.give(host, answer));
    }

    /// Whether every host that could make the next run reads the same journal.
    pub(super) fn is_journal_the_record(&self) -> bool {
        self.journal_kind == JournalKind::Shared || (self.journal_kind == JournalKind::Own && self.hosts.len() == 1)
    }

    pub(super) fn call_journal(&mut self, host: usize, call: JournalCall) {
        let done = self.now + self.millis(&[0, 3, 250]);
        self.hosts[host].journal_calls.add(done, call);
    }
}
