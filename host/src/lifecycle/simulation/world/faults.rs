//! What befalls the hosts: edits, commands, kills, outages and steps of their clocks.

use jiff::SignedDuration;

use super::{Host, LEASE, World};
use crate::fleet::Ledger;
use crate::lifecycle::{Command, Input};

impl World {
    pub(super) fn inflict_fault(&mut self) {
        let host = self.random.usize(..self.hosts.len());
        let everywhere = if self.random.bool() { 0..self.hosts.len() } else { host..host + 1 };
        match self.random.u8(..28) {
            0..7 => {
                let steady = self.steady_schedule.as_ref().map(|(schedule, _)| schedule);
                let version = self.hosts[host].file.edited(&mut self.random).with_schedule(steady);
                if version.settings.rate.is_none() {
                    self.rated_starts.clear();
                }
                for host in everywhere {
                    self.hosts[host].file = version.clone();
                    self.hosts[host].expected.deployed(&version);
                    self.give(host, Input::Deploy(version.clone()));
                }
            }
            7..9 => everywhere.for_each(|host| self.command(host, Command::SetPaused(true))),
            9..13 => everywhere.for_each(|host| self.command(host, Command::Resume)),
            13..16 => self.command(host, Command::Trigger),
            24.. => everywhere.for_each(|host| self.command(host, Command::Wake)),
            16 => self.command(host, Command::Remove),
            17 => {
                let cutoff = self.now + self.millis(&[0, 500, 60_000]);
                self.command(host, Command::Drain(cutoff));
            }
            18 => self.replace(host),
            19 | 20 => {
                let until = self.now + self.millis(&[1000, 10_000]);
                self.print(host, &("cut off until", until));
                everywhere.for_each(|host| self.hosts[host].cut_off_until = until);
            }
            21 => {
                let step = SignedDuration::from_millis(self.random.i64(-5000..5000));
                self.print(host, &("clock steps by", step));
                self.hosts[host].clock_error += step;
            }
            22 if self.settings.redis.is_some() => {
                self.print(host, &"the ledger is lost");
                self.ledger_opens = self.now + LEASE;
                self.ledger = Ledger::opening_at(self.ledger_opens);
                self.rated_starts.clear();
                if !self.is_journal_the_record() {
                    self.times.forget();
                }
            }
            _ => {
                let drained = self.hosts.iter().position(|host| host.expected.is_draining && !host.expected.is_active);
                drained.into_iter().for_each(|host| self.replace(host));
            }
        }
    }

    /// Kills a process, and starts another.
    pub(super) fn replace(&mut self, host: usize) {
        self.print(host, &"killed");
        let new = Host::new(&self.settings, self.hosts[host].file.clone(), &mut self.random);
        self.hosts[host] = Host { clock_error: self.hosts[host].clock_error, ..new };
        if self.settings.redis.is_none() {
            self.ledger = Ledger::default();
            self.rated_starts.clear();
            if !self.is_journal_the_record() {
                self.times.forget();
            }
        }
        self.command(host, Command::Start);
    }
}
