//! Slots, and the line of this host's lanes that wait for one.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Gate;
use crate::clock::{AtomicMoment, Moment};

/// Leave to run one iteration. Dropping it lets the next lane go.
pub struct Slot {
    gate: Arc<dyn Gate>,
    grant: Grant,
}

impl Slot {
    /// Waits in line, calling `deferred` if there is one. Dropping the future leaves the line.
    pub async fn acquire(gate: &Arc<dyn Gate>, deferred: impl FnOnce()) -> Self {
        let grant = match gate.request() {
            Admission::Now(grant) => grant,
            Admission::Later { ticket, reply } => {
                deferred();
                let mut place = Place { gate: &**gate, ticket, reply };
                match (&mut place.reply).await {
                    Ok(grant) => grant,
                    Err(_gate_is_gone) => std::future::pending().await,
                }
            }
        };
        Self { gate: gate.clone(), grant }
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.grant.as_deref()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.gate.release(&self.grant);
    }
}

/// How long this host may go on using what the fleet granted it.
#[derive(Debug, Default)]
pub struct Lease {
    valid_until: AtomicMoment,
    revoked: CancellationToken,
}

impl Lease {
    pub fn valid_until(&self) -> Moment {
        self.valid_until.get()
    }

    pub fn is_over(&self) -> bool {
        Moment::now() >= self.valid_until()
    }

    pub async fn revoked(&self) {
        self.revoked.cancelled().await;
    }

    pub(super) fn extend_to(&self, moment: Moment) {
        self.valid_until.set(moment);
    }

    pub(super) fn revoke(&self) {
        self.valid_until.set(Moment::ZERO);
        self.revoked.cancel();
    }
}

/// A grant within one process cannot lapse, and has no lease.
pub type Grant = Option<Arc<Lease>>;

pub enum Admission {
    Now(Grant),
    Later { ticket: u64, reply: oneshot::Receiver<Grant> },
}

/// Waiting lanes, in order of arrival.
#[derive(Default)]
pub struct Queue {
    waiting: BTreeMap<u64, oneshot::Sender<Grant>>,
    issued: u64,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn enter(&mut self) -> Admission {
        let (sender, reply) = oneshot::channel();
        self.issued += 1;
        self.waiting.insert(self.issued, sender);
        Admission::Later { ticket: self.issued, reply }
    }

    pub fn withdraw(&mut self, ticket: u64) -> bool {
        self.waiting.remove(&ticket).is_some()
    }

    /// Gives a slot to the longest waiter, if there is one.
    pub fn admit(&mut self, grant: Grant) -> bool {
        self.waiting.pop_first().is_some_and(|(_, waiter)| waiter.send(grant).is_ok())
    }
}

struct Place<'a> {
    gate: &'a dyn Gate,
    ticket: u64,
    reply: oneshot::Receiver<Grant>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        // A slot granted in the instant that its lane gave up waiting must go back.
        if !self.reply.is_terminated()
            && !self.gate.withdraw(self.ticket)
            && let Ok(grant) = self.reply.try_recv()
        {
            self.gate.release(&grant);
        }
    }
}
