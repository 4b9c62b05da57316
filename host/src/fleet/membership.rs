//! One host's side of a loop's ledger: its session, its slots and the lock on runs. It is given the time.

use std::time::Duration;

use super::exchange::{Answer, LimitStep, MemberId, Reply, Report};
use super::load::Totals;
use super::run_lock::{LockRequest, RunLock};
use super::terms::Terms;
use super::throttle::{Hold, Throttle};
use crate::clock::Moment;
use crate::config::{FleetServer, HostSettings};
use crate::event::EventKind;
use crate::policy::catch_up::RunBook;
use crate::text::Exact;

/// The part of a lease that a host uses. The rest is its margin for stopping iterations.
const USABLE: f64 = 0.8;
const CHANGES_KEPT: usize = 100;

pub struct Membership {
    member: MemberId,
    /// `None` where the ledger is in this process, and a session cannot lapse.
    lease: Option<Duration>,
    server: Option<FleetServer>,
    /// `None` while the loop takes no slots.
    terms: Option<Terms>,
    waiting: u64,
    run_lock: RunLock,
    session: Session,
    sequence: u64,
    report_due: Moment,
    unanswered: Option<Box<Sent>>,
    throttle: Throttle,
}

#[derive(Default)]
struct Session {
    number: u64,
    /// The terms that it last reported, and the load when it first did.
    reported: Option<(Terms, Totals)>,
    /// Slots may have been granted under terms that are no longer this host's, so none is used.
    has_stale_grants: bool,
    /// Set once the ledger has answered.
    valid_until: Option<Moment>,
    granted: u64,
    /// Granted, and not yet taken by a lane.
    spare: u64,
    started: u64,
    released: u64,
    step: Option<LimitStep>,
}

struct Sent {
    at: Moment,
    terms: Terms,
    lock: LockRequest,
    leaving: bool,
}

impl Membership {
    pub fn new(member: MemberId, host: &HostSettings) -> Self {
        let server = host.fleet_server();
        Self {
            member,
            lease: server.map(|_| host.lease),
            server,
            terms: None,
            waiting: 0,
            run_lock: RunLock::default(),
            session: Session::default(),
            sequence: 0,
            report_due: Moment::NEVER,
            unanswered: None,
            throttle: Throttle::default(),
        }
    }

    /// `None` in a fleet of one process.
    pub fn lease(&self) -> Option<Duration> {
        self.lease
    }

    pub fn terms(&self) -> Option<Terms> {
        self.terms
    }

    pub fn throttle(&self) -> Option<&Throttle> {
        self.terms.map(|_| &self.throttle)
    }

    /// Whether there is anything more to tell the ledger, now or later.
    pub fn is_in_fleet(&self) -> bool {
        self.terms.is_some() || self.session.reported.is_some()
    }

    /// Until when the slots that lanes have taken are this host's.
    pub fn valid_until(&self) -> Moment {
        self.session.valid_until.unwrap_or(Moment::ZERO)
    }

    pub fn report_due(&self) -> Moment {
        if self.unanswered.is_some() { Moment::NEVER } else { self.report_due }
    }

    /// Joins, changes its terms, or with `None` leaves once every slot is back.
    pub fn set_terms(&mut self, terms: Option<Terms>) {
        if terms == self.terms {
            return;
        }
        if let (None, Some(terms)) = (self.terms, terms) {
            self.throttle.maximum = terms.highest_limit();
            self.throttle.limit = terms.highest_limit();
            self.throttle.held_back = None;
        }
        self.terms = terms;
        self.session.has_stale_grants = self.session.reported.is_some();
        self.report_soon();
    }

    /// Takes one of the slots that the last reply brought.
    pub fn take_slot(&mut self, now: Moment) -> bool {
        let is_available = self.session.spare > 0 && now < self.valid_until();
        if is_available {
            self.session.spare -= 1;
            self.session.started += 1;
            self.waiting = self.waiting.saturating_sub(1);
            if self.terms.is_some_and(|terms| terms.rate.is_some()) {
                // Its span begins only once the ledger knows.
                self.report_soon();
            }
        }
        is_available
    }

    pub fn release_slot(&mut self) {
        self.session.released += 1;
        self.report_soon();
    }

    /// Says how many lanes still want a slot, and gives back the slots that none took.
    pub fn set_waiting(&mut self, lanes: u64) {
        if lanes != self.waiting || self.session.spare > 0 {
            self.waiting = lanes;
            self.session.released += std::mem::take(&mut self.session.spare);
            self.report_soon();
        }
    }

    pub fn run_lock(&self) -> &RunLock {
        &self.run_lock
    }

    /// While this host holds the lock on runs, a number that changes if it has lost the lock in between.
    pub fn run_lock_tenure(&self, now: Moment) -> Option<u64> {
        let is_held = self.run_lock.is_held() && now < self.valid_until();
        if self.lease.is_none() { Some(0) } else { is_held.then_some(self.session.number) }
    }

    pub fn want_run_lock(&mut self, is_wanted: bool) {
        if self.lease.is_some() && is_wanted != self.run_lock.is_wanted() {
            self.run_lock.set_wanted(is_wanted);
            self.report_soon();
        }
    }

    pub fn pass_on_run_lock(&mut self) {
        if self.run_lock.is_held() {
            self.run_lock.pass_on();
            self.report_soon();
        }
    }

    /// Only for the holder of the lock.
    pub fn write_book(&mut self, book: RunBook) {
        self.run_lock.write(book);
        self.report_soon();
    }

    /// What to tell the ledger, if it is time to. Each report must get an answer before there is another.
    pub fn next_report(&mut self, now: Moment, load: impl FnOnce() -> Totals) -> Option<Report> {
        if now < self.report_due() {
            return None;
        }
        self.report_due = Moment::NEVER;
        let is_idle = self.session.granted == self.session.released;
        if self.session.has_lapsed(now) {
            // Its iterations are being stopped, and the last to end asks for a report.
            if !is_idle {
                return None;
            }
            self.start_next_session();
        }
        let session = &mut self.session;
        let terms = self.terms.or(session.reported.map(|(terms, _)| terms))?;
        let load = load();
        let load_at_start = session.reported.map_or(load, |(_, load)| load);
        session.reported = Some((terms, load_at_start));

        let lock = self.run_lock.request();
        let leaving = self.terms.is_none() && is_idle && !lock.locks_runs && lock.book.is_none();
        self.unanswered = Some(Box::new(Sent { at: now, terms, lock, leaving }));
        self.sequence += 1;
        Some(Report {
            member: self.member,
            host_name: (self.lease.is_some() && (terms.singleton || lock.locks_runs)).then(crate::text::host_name),
            session: session.number,
            sequence: self.sequence,
            opening: session.valid_until.is_none(),
            leaving,
            lease: self.lease.unwrap_or(Duration::MAX),
            terms,
            wanted: session.granted + self.waiting,
            released: session.released,
            received: session.granted - session.spare,
            started: session.started,
            load: load.since(load_at_start),
            locks_runs: lock.locks_runs,
            book: lock.book,
            step: session.step,
        })
    }

    /// The ledger may have news, so the next report should not wait.
    pub fn report_soon(&mut self) {
        self.report_due = Moment::ZERO;
    }

    pub fn answered(&mut self, now: Moment, answer: Answer, emit: impl FnMut(EventKind)) {
        let Some(sent) = self.unanswered.take() else { return };
        if sent.leaving {
            // If word did not arrive, the session lapses by itself.
            return self.start_next_session();
        }
        self.report_due = self.report_due.min(now + self.period(sent.terms));
        match answer {
            Answer::Reply(_) if self.session.has_lapsed(now) => self.report_soon(),
            Answer::Reply(reply) => self.absorb(now, &sent, &reply, emit),
            Answer::NoSession => {
                self.session.valid_until = Some(Moment::ZERO);
                self.report_soon();
            }
            Answer::Unreachable => {
                // An opening report may still arrive, even at a later ledger, and must not pass for the live session.
                self.session.number += u64::from(self.session.valid_until.is_none());
                self.throttle.held_back = Some(Hold::away(self.server));
                self.throttle.away_since.get_or_insert(now);
                self.throttle.holder = None;
            }
        }
    }

    fn absorb(&mut self, now: Moment, sent: &Sent, reply: &Reply, mut emit: impl FnMut(EventKind)) {
        let session = &mut self.session;
        // The ledger started the lease some time after the report left, so this errs on the safe side.
        session.valid_until = Some(self.lease.map_or(Moment::NEVER, |lease| sent.at + lease.mul_f64(USABLE)));
        self.report_due = self.report_due.min(now + reply.news_in);

        let new_slots = reply.granted.saturating_sub(session.granted);
        session.granted += new_slots;
        if !session.has_stale_grants {
            session.spare += new_slots;
        } else if new_slots > 0 {
            session.released += new_slots;
            self.report_due = Moment::ZERO;
        }
        session.has_stale_grants &= Some(sent.terms) != self.terms;

        self.run_lock.absorb(sent.lock, reply);
        let was_kept_from_leaving = self.terms.is_none() && sent.lock.book.is_some();
        if was_kept_from_leaving || sent.lock.locks_runs != self.run_lock.request().locks_runs {
            self.report_due = Moment::ZERO;
        }

        if let Some(made) = session.step.filter(|_| reply.stepped) {
            self.throttle.steps[made.change.strategy as usize] += 1;
            emit(made.change.into());
        }
        session.step = reply.step();
        if session.step.is_some() {
            self.report_soon();
        }
        let hold = reply.obstacle.map(|obstacle| Hold::of(obstacle, self.server));
        self.describe_hold(hold).map(EventKind::info).into_iter().for_each(emit);
        if reply.limit != self.throttle.limit {
            let changes = &mut self.throttle.changes;
            changes.drain(..(changes.len() + 1).saturating_sub(CHANGES_KEPT));
            changes.push((now, self.throttle.limit, reply.limit));
        }
        self.throttle.away_since = None;
        self.throttle.holder.clone_from(&reply.holder);
        self.throttle.limit = reply.limit;
        self.throttle.maximum = reply.maximum;
        self.throttle.held_back = hold;
    }

    fn start_next_session(&mut self) {
        self.session = Session { number: self.session.number + 1, ..Session::default() };
        self.run_lock.lapse();
    }

    /// The longest time between two reports.
    fn period(&self, terms: Terms) -> Duration {
        match self.lease {
            None => Duration::MAX,
            // Database time is reported several times a window, so that most of it counts in the right one.
            Some(lease) if terms.budgets.any() => lease.min(terms.window) / 4,
            Some(lease) => lease / 4,
        }
    }

    fn describe_hold(&self, hold: Option<Hold>) -> Option<String> {
        match (self.throttle.held_back, hold) {
            (before, _) if before == hold => None,
            (_, Some(Hold::RedisNew)) => Some(format!(
                "Redis is new to this loop, or was emptied or replaced; nothing is granted for one lease ({}), in \
                 case earlier slots are still in use",
                Exact(self.lease?)
            )),
            (_, Some(Hold::PostgresNew)) => Some(format!(
                "Postgres has lost this loop's slots, as in a crash or a failover; nothing is granted for one lease \
                 ({}), in case they are still in use",
                Exact(self.lease?)
            )),
            (_, Some(Hold::StandingBy)) => Some("standing by while another host runs this singleton".into()),
            (Some(Hold::StandingBy), _) => Some("taking over this singleton".into()),
            _ => None,
        }
    }
}

impl Session {
    fn has_lapsed(&self, now: Moment) -> bool {
        self.valid_until.is_some_and(|end| now >= end)
    }
}
