//! One loop's session with Redis. Lanes change local counts, and one task keeps Redis in step.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::exchange::{Reply, Report, Step};
use super::link::Link;
use crate::clock::Moment;
use crate::event::EventKind;
use crate::fleet::load::Totals;
use crate::fleet::queue::{Admission, Grant, Lease, Queue};
use crate::fleet::{Gate, GateView, Hold, Member, Terms};
use crate::text::Exact;

/// The part of a lease that a host uses. The rest is its margin for stopping iterations.
const USABLE: f64 = 0.8;
/// How long to try to tell Redis of leaving. If that fails, the session lapses by itself.
const FAREWELL: Duration = Duration::from_millis(300);

pub struct RedisGate {
    link: Arc<Link>,
    member: Member,
    id: String,
    wake: Arc<Notify>,
    /// The loop has left, and holds no slot.
    finished: CancellationToken,
    state: Mutex<State>,
}

struct State {
    terms: Terms,
    queue: Queue,
    session: Session,
    run: Option<Claim>,
    step: Option<Step>,
    sequence: u64,
    leaving: bool,
    view: GateView,
}

#[derive(Default)]
struct Session {
    number: u64,
    /// Set once Redis has answered.
    lease: Option<Arc<Lease>>,
    granted: u64,
    released: u64,
    load_at_start: Totals,
}

struct Claim {
    time: Timestamp,
    undecided: Option<oneshot::Sender<Option<Grant>>>,
}

#[async_trait]
impl Gate for RedisGate {
    fn request(&self) -> Admission {
        self.change(|state| state.queue.enter())
    }

    fn withdraw(&self, ticket: u64) -> bool {
        self.change(|state| state.queue.withdraw(ticket))
    }

    fn release(&self, _: &Grant) {
        self.change(|state| state.session.released += 1);
    }

    async fn claim(&self, time: Timestamp) -> Option<Grant> {
        let (sender, decision) = oneshot::channel();
        self.change(|state| state.run = Some(Claim { time, undecided: Some(sender) }));
        decision.await.ok().flatten()
    }

    fn end_run(&self) {
        self.change(|state| state.run = None);
    }

    fn amend(&self, terms: Terms) {
        self.change(|state| state.terms = terms);
    }

    fn leave(&self) {
        self.change(|state| state.leaving = true);
    }

    fn view(&self) -> GateView {
        self.state.lock().view.clone()
    }
}

impl RedisGate {
    pub fn new(link: Arc<Link>, member: Member, terms: Terms) -> Self {
        let maximum = terms.maximum.unwrap_or(terms.lanes);
        let state = State {
            terms,
            queue: Queue::default(),
            session: Session { load_at_start: member.load.totals(), ..Session::default() },
            run: None,
            step: None,
            sequence: 0,
            leaving: false,
            view: GateView { limit: maximum, maximum, ..GateView::default() },
        };
        Self {
            link,
            member,
            id: crate::digest::random_hex::<8>(),
            wake: Arc::default(),
            finished: CancellationToken::new(),
            state: Mutex::new(state),
        }
    }

    pub async fn keep_in_step(self: Arc<Self>) {
        self.link.register(&self.id, self.wake.clone());
        let out_of_patience = async {
            self.finished.cancelled().await;
            tokio::time::sleep(FAREWELL).await;
        };
        tokio::select! {
            () = self.exchange_until_left() => {}
            () = out_of_patience => {}
        }
        self.link.unregister(&self.id);
    }

    async fn exchange_until_left(&self) {
        loop {
            let mut nap = self.period();
            if let Some(report) = self.report() {
                let sent = Moment::now();
                match report.send(&self.link, &self.member.name).await {
                    _ if report.leaving => break,
                    Ok(Some(reply)) => nap = nap.min(self.absorb(&reply, sent, report.run)),
                    Ok(None) => self.change(|state| state.session.lease.get_or_insert_default().revoke()),
                    Err(_reported_by_the_link) => self.state.lock().view.held_back = Some(Hold::RedisAway),
                }
            }
            let _time_to_renew = tokio::time::timeout(nap, self.wake.notified()).await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        if state.leaving && state.session.is_idle() {
            self.finished.cancel();
        }
        self.wake.notify_one();
        result
    }

    fn period(&self) -> Duration {
        let terms = self.state.lock().terms;
        // Database time is reported several times a window, so that most of it counts in the right one.
        self.link.renewal_period().min(if terms.budgets.any() { terms.window / 4 } else { Duration::MAX })
    }

    /// What to tell Redis now. There is nothing while the iterations of a lapsed session are being stopped.
    fn report(&self) -> Option<Report<'_>> {
        let (mut state, totals) = (self.state.lock(), self.member.load.totals());
        let idle = state.session.is_idle();
        if state.session.has_lapsed() {
            if !idle {
                return None;
            }
            state.session = Session { number: state.session.number + 1, load_at_start: totals, ..Session::default() };
            state.run.take_if(|claim| claim.undecided.is_none());
            state.step = None;
        }
        state.sequence += 1;
        Some(Report {
            id: &self.id,
            channel: &self.link.wake_channel,
            session: state.session.number,
            sequence: state.sequence,
            opening: state.session.lease.is_none(),
            leaving: state.leaving && idle,
            lease: self.link.lease.as_millis(),
            terms: state.terms.into(),
            wanted: state.session.granted + state.queue.len() as u64,
            released: state.session.released,
            load: totals.since(state.session.load_at_start).into(),
            run: state.run.as_ref().map(|claim| claim.time.as_millisecond()),
            step: state.step,
        })
    }

    /// Acts on a reply to the report `sent`, and says how soon another is due.
    fn absorb(&self, reply: &Reply, sent: Moment, asked_for_run: Option<i64>) -> Duration {
        let mut state = self.state.lock();
        if state.session.has_lapsed() {
            return Duration::ZERO;
        }
        let lease = state.session.lease.get_or_insert_default().clone();
        // Redis started the lease some time after the report left, so this errs on the safe side.
        lease.extend_to(sent + self.link.lease.mul_f64(USABLE));

        let mut nap = Duration::from_millis(reply.news_in);
        while state.session.granted < reply.granted {
            state.session.granted += 1;
            if !state.queue.admit(Some(lease.clone())) {
                state.session.released += 1;
                nap = Duration::ZERO;
            }
        }
        if let (Some(won), Some(claim)) = (reply.claimed, &mut state.run)
            && asked_for_run == Some(claim.time.as_millisecond())
            && let Some(lane) = claim.undecided.take()
        {
            let _lane_moved_on = lane.send(won.then_some(Some(lease)));
        }

        let made = std::mem::replace(&mut state.step, reply.step()).filter(|_| reply.stepped).map(|step| step.change);
        if let Some(change) = made {
            state.view.steps[change.strategy as usize] += 1;
        }
        (state.view.limit, state.view.maximum) = (reply.limit, reply.maximum);
        let previous_hold = std::mem::replace(&mut state.view.held_back, reply.hold);
        let nap = if state.step.is_some() { Duration::ZERO } else { nap };
        drop(state);

        let events = made.map(EventKind::from).into_iter().chain(self.describe(previous_hold, reply.hold));
        events.for_each(|event| self.member.events.emit(event));
        nap
    }

    fn describe(&self, before: Option<Hold>, now: Option<Hold>) -> Option<EventKind> {
        Some(EventKind::info(match (before, now) {
            _ if before == now => return None,
            (_, Some(Hold::RedisNew)) => format!(
                "Redis is new to this loop, or was emptied or replaced; nothing is granted for one lease ({}), in \
                 case earlier slots are still in use",
                Exact(self.link.lease)
            ),
            (_, Some(Hold::StandingBy)) => "standing by while another host runs this singleton".into(),
            (Some(Hold::StandingBy), _) => "taking over this singleton".into(),
            _ => return None,
        }))
    }
}

impl Session {
    fn is_idle(&self) -> bool {
        self.granted == self.released
    }

    fn has_lapsed(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_over())
    }
}
