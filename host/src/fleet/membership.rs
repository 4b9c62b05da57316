//! One host's side of a loop's ledger: its session, its slots and its claim. It is given the time.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::exchange::{Answer, Hold, LimitStep, MemberId, Reply, Report};
use super::load::Totals;
use super::terms::Terms;
use crate::clock::Moment;
use crate::event::EventKind;
use crate::text::Exact;

/// The part of a lease that a host uses. The rest is its margin for stopping iterations.
const USABLE: f64 = 0.8;

pub struct Membership {
    member: MemberId,
    /// `None` where the ledger is in this process, and a session cannot lapse.
    lease: Option<Duration>,
    /// `None` while the loop takes no slots.
    terms: Option<Terms>,
    waiting: u64,
    claim: Option<(Timestamp, ClaimState)>,
    session: Session,
    sequence: u64,
    report_due: Moment,
    unanswered: Option<Sent>,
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
    released: u64,
    step: Option<LimitStep>,
}

struct Sent {
    at: Moment,
    terms: Terms,
    run: Option<Timestamp>,
    leaving: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimState {
    Undecided,
    Held,
    /// Another host has the run, or the session that held it has lapsed.
    Lost,
}

/// Where a loop's limit stands.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Throttle {
    /// How many iterations may run at once over the fleet.
    pub limit: u32,
    /// The limit when the loop is not throttled.
    pub maximum: u32,
    /// Why nothing is granted here for now, apart from the limit.
    pub held_back: Option<Hold>,
    /// Steps that this host made, in the order of `Strategy::ALL`.
    #[serde(skip)]
    pub(crate) steps: [u64; 3],
}

impl Membership {
    pub fn new(member: MemberId, lease: Option<Duration>) -> Self {
        Self {
            member,
            lease,
            terms: None,
            waiting: 0,
            claim: None,
            session: Session::default(),
            sequence: 0,
            report_due: Moment::NEVER,
            unanswered: None,
            throttle: Throttle::default(),
        }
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
            self.waiting = self.waiting.saturating_sub(1);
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

    /// Asks to be the one host that makes the run for `time`.
    pub fn claim(&mut self, time: Timestamp) {
        self.claim = Some((time, ClaimState::Undecided));
        self.report_soon();
    }

    pub fn claim_state(&self, now: Moment) -> Option<ClaimState> {
        let (_, state) = self.claim?;
        Some(if state == ClaimState::Held && self.session.has_lapsed(now) { ClaimState::Lost } else { state })
    }

    pub fn end_claim(&mut self) {
        if self.claim.take().is_some() {
            self.report_soon();
        }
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

        let run = self.claim.filter(|(_, state)| *state != ClaimState::Lost).map(|(time, _)| time);
        let leaving = self.terms.is_none() && is_idle;
        self.unanswered = Some(Sent { at: now, terms, run, leaving });
        self.sequence += 1;
        Some(Report {
            member: self.member,
            session: session.number,
            sequence: self.sequence,
            opening: session.valid_until.is_none(),
            leaving,
            lease: self.lease.unwrap_or(Duration::MAX),
            terms,
            wanted: session.granted + self.waiting,
            released: session.released,
            load: load.since(load_at_start),
            run,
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
                self.throttle.held_back = Some(Hold::RedisAway);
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

        if let (Some((time, state @ ClaimState::Undecided)), Some(is_ours)) = (&mut self.claim, reply.claimed)
            && sent.run == Some(*time)
        {
            *state = if is_ours { ClaimState::Held } else { ClaimState::Lost };
        }

        if let Some(made) = session.step.filter(|_| reply.stepped) {
            self.throttle.steps[made.change.strategy as usize] += 1;
            emit(made.change.into());
        }
        session.step = reply.step();
        if session.step.is_some() {
            self.report_soon();
        }
        self.describe_hold(reply.hold).map(EventKind::info).into_iter().for_each(emit);
        self.throttle.limit = reply.limit;
        self.throttle.maximum = reply.maximum;
        self.throttle.held_back = reply.hold;
    }

    fn start_next_session(&mut self) {
        self.session = Session { number: self.session.number + 1, ..Session::default() };
        if let Some((_, state @ ClaimState::Held)) = &mut self.claim {
            *state = ClaimState::Lost;
        }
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
