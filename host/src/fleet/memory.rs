//! A fleet of one process.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::load::Totals;
use super::queue::{Admission, Grant, Queue};
use super::{Fleet, Gate, GateView, Hold, Member, Terms};
use crate::policy::throttle::Standing;

#[derive(Default)]
pub struct Alone {
    paused: watch::Sender<BTreeSet<String>>,
}

#[async_trait]
impl Fleet for Alone {
    fn join(&self, member: Member, terms: Terms) -> Arc<dyn Gate> {
        let state = State {
            terms,
            limit: u32::MAX,
            held: 0,
            queue: Queue::default(),
            window_start: Totals::default(),
            windows: None,
            steps: [0; 3],
        };
        let gate = Arc::new_cyclic(|this| LocalGate { this: this.clone(), member, state: Mutex::new(state) });
        gate.amend(terms);
        gate
    }

    async fn pauses(&self) -> watch::Receiver<BTreeSet<String>> {
        self.paused.subscribe()
    }

    async fn set_paused(&self, name: &str, paused: bool) -> anyhow::Result<()> {
        self.paused.send_if_modified(|names| if paused { names.insert(name.to_owned()) } else { names.remove(name) });
        Ok(())
    }
}

struct LocalGate {
    this: std::sync::Weak<Self>,
    member: Member,
    state: Mutex<State>,
}

struct State {
    terms: Terms,
    limit: u32,
    held: u32,
    queue: Queue,
    window_start: Totals,
    /// Keeps the task that ends each window alive. Without a budget there is none.
    windows: Option<tokio_util::sync::DropGuard>,
    steps: [u64; 3],
}

impl State {
    fn maximum(&self) -> u32 {
        self.terms.maximum.unwrap_or(self.terms.lanes)
    }
}

#[async_trait]
impl Gate for LocalGate {
    fn request(&self) -> Admission {
        let mut state = self.state.lock();
        if state.queue.is_empty() && self.has_room(&state) {
            state.held += 1;
            return Admission::Now(None);
        }
        state.queue.enter()
    }

    fn withdraw(&self, ticket: u64) -> bool {
        self.state.lock().queue.withdraw(ticket)
    }

    fn release(&self, _: &Grant) {
        let mut state = self.state.lock();
        state.held -= 1;
        self.admit(&mut state);
    }

    async fn claim(&self, _: Timestamp) -> Option<Grant> {
        Some(None)
    }

    fn end_run(&self) {}

    fn amend(&self, terms: Terms) {
        let mut state = self.state.lock();
        let throttled = state.limit < state.maximum() && terms.budgets.any();
        state.terms = terms;
        state.limit = if throttled { state.limit.min(state.maximum()) } else { state.maximum() };
        let windows = state.windows.take();
        if windows.is_none() {
            state.window_start = self.member.load.totals();
        }
        state.windows = terms.budgets.any().then(|| windows.unwrap_or_else(|| self.start_windows(terms)));
        self.admit(&mut state);
    }

    fn leave(&self) {
        self.state.lock().windows = None;
    }

    fn view(&self) -> GateView {
        let state = self.state.lock();
        let held_back = self.is_spent(&state).then_some(Hold::BudgetSpent);
        GateView { limit: state.limit, maximum: state.maximum(), held_back, steps: state.steps }
    }
}

impl LocalGate {
    fn has_room(&self, state: &State) -> bool {
        state.held < state.limit && !self.is_spent(state)
    }

    fn is_spent(&self, state: &State) -> bool {
        state.terms.budgets.is_spent(state.limit, || self.member.load.totals().since(state.window_start).time)
    }

    fn admit(&self, state: &mut State) {
        while !state.queue.is_empty() && self.has_room(state) {
            state.held += u32::from(state.queue.admit(None));
        }
    }

    fn start_windows(&self, terms: Terms) -> tokio_util::sync::DropGuard {
        let (gate, stop) = (self.this.clone(), CancellationToken::new());
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            loop {
                tokio::time::sleep(terms.window).await;
                gate.upgrade().inspect(|gate| gate.end_window());
            }
        }));
        stop.drop_guard()
    }

    fn end_window(&self) {
        let (mut state, totals) = (self.state.lock(), self.member.load.totals());
        let usage = totals.since(std::mem::replace(&mut state.window_start, totals));
        let standing = Standing { limit: state.limit, maximum: state.maximum(), lanes: state.terms.lanes };
        let change = state.terms.budgets.step(standing, usage.into());
        if let Some(change) = change {
            state.limit = change.to;
            state.steps[change.strategy as usize] += 1;
        }
        self.admit(&mut state);
        drop(state);
        if let Some(change) = change {
            self.member.events.emit(change.into());
        }
    }
}
