//! The fleet's rules for one loop: who has slots, who is next, who leads and who holds the lock on runs.
//! It is given the time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::exchange::{Answer, EndedWindow, MemberId, Obstacle, Reply, Report};
use super::load::Totals;
use super::terms::Terms;
use crate::clock::{Moment, Now};
use crate::policy::catch_up::RunBook;
use crate::policy::rate::{Rate, RecentStarts, SavedStarts};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// Nothing is granted before this.
    opens: Moment,
    accounts: BTreeMap<MemberId, Account>,
    /// One entry for each waiting lane, in order of arrival.
    queue: VecDeque<MemberId>,
    /// What the live members' terms come to.
    terms: Option<Terms>,
    limit: u32,
    held: u64,
    window: Window,
    leader: Option<MemberId>,
    /// Holds the lock on runs.
    runner: Option<MemberId>,
    book: Option<RunBook>,
    #[serde(default)]
    starts: RecentStarts,
    /// Those that the exchange under way has told of.
    #[serde(skip)]
    new_starts: u64,
    #[serde(skip)]
    have_news: BTreeSet<MemberId>,
}

/// A member's session, as of its last report.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Account {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    host_name: Option<String>,
    session: u64,
    sequence: u64,
    expires: Moment,
    terms: Terms,
    granted: u64,
    released: u64,
    #[serde(default)]
    received: u64,
    #[serde(default)]
    started: u64,
    queued: u64,
    load: Totals,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Window {
    number: u64,
    ends: Option<Moment>,
    load: Totals,
}

impl Ledger {
    /// One that takes the place of a lost one, whose slots may be in use until `opens`.
    pub fn opening_at(opens: Moment) -> Self {
        Self { opens, ..Self::default() }
    }

    /// For one that lives in a process, and would else forget its rate's count at a restart.
    pub fn inherit_starts(&mut self, saved: &SavedStarts, now: Now) {
        self.starts.inherit(saved, now);
    }

    pub fn take_unsaved_starts(&mut self, now: Now) -> Option<SavedStarts> {
        self.starts.take_unsaved(now, self.rate()?)
    }

    pub fn exchange(&mut self, now: Moment, report: &Report) -> Answer {
        let terms_before = self.accounts.get(&report.member).map(|account| account.terms);
        let (members_before, rate_before) = (self.accounts.len(), self.rate());
        while let Some((&lapsed, _)) = self.accounts.iter().find(|(_, account)| account.expires <= now) {
            self.remove(lapsed);
        }
        let any_lapsed = self.accounts.len() < members_before;
        let has_session = self.receive(now, report);
        if any_lapsed || terms_before != self.accounts.get(&report.member).map(|account| account.terms) {
            self.agree_terms();
        }
        // The last member with a rate may have told of starts as it left.
        self.starts.record(now, std::mem::take(&mut self.new_starts), self.rate().or(rate_before));

        let answer = match self.terms {
            Some(terms) if has_session => Answer::Reply(self.serve(now, report, terms)),
            _ => {
                self.grant(now);
                Answer::NoSession
            }
        };
        self.have_news.remove(&report.member);
        answer
    }

    pub fn has_member(&self, member: MemberId) -> bool {
        self.accounts.contains_key(&member)
    }

    /// The members that should exchange again, because of what others have reported.
    pub fn take_members_with_news(&mut self) -> BTreeSet<MemberId> {
        std::mem::take(&mut self.have_news)
    }

    fn remove(&mut self, member: MemberId) {
        let Some(account) = self.accounts.remove(&member) else { return };
        self.held = self.held.saturating_sub(account.granted.saturating_sub(account.released));
        self.new_starts += account.unsettled();
        self.queue.retain(|waiting| *waiting != member);
        self.have_news.remove(&member);
        if [self.runner, self.leader].contains(&Some(member)) {
            self.have_news.extend(self.accounts.keys());
        }
        self.runner = self.runner.filter(|runner| *runner != member);
        self.leader = self.leader.filter(|leader| *leader != member);
    }

    /// Takes in a report's totals, and says whether its session is live.
    fn receive(&mut self, now: Moment, report: &Report) -> bool {
        if let Some(account) = self.accounts.get(&report.member) {
            if account.sequence >= report.sequence {
                return false;
            }
            if report.leaving || account.session != report.session {
                self.remove(report.member);
            }
        }
        if report.opening && !report.leaving {
            self.accounts.entry(report.member).or_insert_with(|| Account::opened_by(report));
        }
        let Some(account) = self.accounts.get_mut(&report.member) else { return false };
        self.held = self.held.saturating_sub(report.released.saturating_sub(account.released));
        self.window.load.add(report.load.since(account.load));
        account.host_name = account.host_name.take().or_else(|| report.host_name.map(str::to_owned));
        account.sequence = report.sequence;
        account.expires = now + report.lease;
        account.terms = report.terms;
        account.released = report.released;
        self.new_starts += report.started.saturating_sub(account.started);
        account.received = report.received;
        account.started = report.started;
        account.load = report.load;
        true
    }

    fn agree_terms(&mut self) {
        let Some(agreed) = self.accounts.values().map(|account| account.terms).reduce(Terms::combined) else { return };
        let is_throttled = agreed.budgets.any() && self.terms.is_some_and(|old| self.limit < old.highest_limit());
        self.limit = if is_throttled { self.limit.min(agreed.highest_limit()) } else { agreed.highest_limit() };
        self.terms = Some(agreed);
    }

    fn serve(&mut self, now: Moment, report: &Report, terms: Terms) -> Reply {
        let step = report.step.filter(|step| step.window == self.window.number);
        if let Some(step) = step {
            self.limit = step.change.to.min(terms.highest_limit());
        }
        let ended = self.turn_window(now, terms);

        // A run could never end if its host had to stand by.
        self.leader = terms.singleton.then(|| self.leader.or(self.runner).unwrap_or(report.member));
        let is_standing_by = self.leader.is_some_and(|leader| leader != report.member);
        let is_open = now >= self.opens;
        self.pass_lock(report, is_open && !is_standing_by);
        self.requeue(report.member, if is_standing_by { 0 } else { report.wanted });
        self.grant(now);

        let is_at_rate = self.starts_left() == 0;
        let rate_eases = terms.rate.filter(|_| is_at_rate).and_then(|rate| self.starts.next_expiry(rate));
        let obstacles = [
            (!is_open, Obstacle::NotOpen),
            (is_standing_by, Obstacle::StandingBy),
            (self.is_spent(), Obstacle::BudgetSpent),
            (is_at_rate, Obstacle::RateReached),
        ];
        let expiries = self.accounts.values().map(|account| account.expires);
        let next_change =
            expiries.chain(self.window.ends).chain(rate_eases).chain((!is_open).then_some(self.opens)).min();
        let holder = self.leader.or(self.runner).filter(|holder| *holder != report.member);
        Reply {
            granted: self.accounts.get(&report.member).map_or(0, |account| account.granted),
            limit: self.limit,
            maximum: terms.highest_limit(),
            obstacle: obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle)),
            news_in: next_change.unwrap_or(Moment::NEVER).since(now),
            has_lock: self.runner == Some(report.member),
            holder: holder.and_then(|holder| self.accounts.get(&holder)?.host_name.clone()),
            book: self.book,
            stepped: step.is_some(),
            ended,
        }
    }

    /// Starts a window if one is due, and gives the one that has ended.
    fn turn_window(&mut self, now: Moment, terms: Terms) -> Option<EndedWindow> {
        let window = &mut self.window;
        if !terms.budgets.any() {
            window.ends = None;
            return None;
        }
        if window.ends.is_some_and(|ends| now < ends) {
            return None;
        }
        let load = std::mem::take(&mut window.load);
        window.ends.replace(now.max(self.opens) + terms.window)?;
        window.number += 1;
        Some(EndedWindow { number: window.number, terms, load })
    }

    fn pass_lock(&mut self, report: &Report, may_take_it: bool) {
        if self.runner == Some(report.member) {
            self.book = report.book.or(self.book);
            self.runner = self.runner.filter(|_| report.locks_runs);
            if report.book.is_some() || !report.locks_runs {
                self.have_news.extend(self.accounts.keys());
            }
        } else if report.locks_runs && may_take_it {
            self.runner.get_or_insert(report.member);
        }
    }

    /// Gives a member one place in the queue for each slot that it wants and has not been granted.
    fn requeue(&mut self, member: MemberId, wanted: u64) {
        let Some(account) = self.accounts.get_mut(&member) else { return };
        let waiting = wanted.saturating_sub(account.granted);
        if waiting < account.queued {
            let mut places = 0;
            self.queue.retain(|queued| {
                places += u64::from(*queued == member);
                *queued != member || places <= waiting
            });
        }
        self.queue.extend((account.queued..waiting).map(|_| member));
        account.queued = waiting;
    }

    fn grant(&mut self, now: Moment) {
        let mut starts_left = self.starts_left();
        while now >= self.opens && self.held < self.limit.into() && !self.is_spent() && starts_left > 0 {
            let Some(member) = self.queue.pop_front() else { return };
            if let Some(account) = self.accounts.get_mut(&member) {
                account.queued -= 1;
                account.granted += 1;
                self.held += 1;
                starts_left -= 1;
                self.have_news.insert(member);
            }
        }
    }

    fn rate(&self) -> Option<Rate> {
        self.terms?.rate
    }

    fn starts_left(&self) -> u64 {
        let Some(rate) = self.rate() else { return u64::MAX };
        let unsettled: u64 = self.accounts.values().map(Account::unsettled).sum();
        u64::from(rate.count).saturating_sub(self.starts.count() + unsettled)
    }

    fn is_spent(&self) -> bool {
        self.terms.is_some_and(|terms| terms.budgets.is_spent(self.limit, self.window.load.time))
    }
}

impl Account {
    /// Grants that may start an iteration at any moment.
    fn unsettled(&self) -> u64 {
        self.granted.saturating_sub(self.received.max(self.released))
    }

    fn opened_by(report: &Report) -> Self {
        Self {
            host_name: None,
            session: report.session,
            sequence: 0,
            expires: Moment::ZERO,
            terms: report.terms,
            granted: 0,
            released: 0,
            received: 0,
            started: 0,
            queued: 0,
            load: Totals::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU32;
    use std::time::Duration;

    use super::*;
    use crate::config::{HostSettings, LoopSettings};
    use crate::fleet::Membership;

    fn first_report(member: u64, rate: Option<Rate>) -> Report {
        let host = HostSettings::default();
        let mut membership = Membership::new(MemberId(member), &host);
        let terms = Terms::of(&LoopSettings::new("a").limit(NonZeroU32::MAX), &host).unwrap();
        membership.set_terms(Some(Terms { rate, ..terms }));
        membership.next_report(Moment::ZERO, Totals::default).unwrap()
    }

    /// As when a deploy has brought the rate, and a host that was killed before it has yet to lapse.
    #[test]
    fn starts_still_count_after_a_spell_in_which_no_member_had_the_rate() {
        let (mut ledger, rate) = (Ledger::default(), Rate::new(2, Duration::from_mins(1)));
        let mut granted = |seconds, report| match ledger.exchange(Moment::ZERO + Duration::from_secs(seconds), &report)
        {
            Answer::Reply(reply) => reply.granted,
            _ => 0,
        };
        granted(0, first_report(0, None));
        assert_eq!(granted(1, Report { wanted: 1, ..first_report(1, rate) }), 1);
        granted(2, Report { sequence: 2, leaving: true, ..first_report(1, rate) });
        granted(3, Report { sequence: 2, ..first_report(0, None) });
        assert_eq!(granted(4, Report { wanted: 2, ..first_report(2, rate) }), 1);
    }
}
