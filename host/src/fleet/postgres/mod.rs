//! A fleet of the hosts that share a Postgres.
//!
//! Each loop's [`Ledger`] is a row. A host reads it with the server's time, applies its report, and writes it back if
//! nobody else has. Every statement stands alone, so a frozen host holds no lock, and a pooler may come between.

mod news;
mod tables;

use std::collections::BTreeSet;
use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use self::news::News;
use self::tables::{TableError, Tables};
use super::{Answer, Fleet, Ledger, MemberId, Report, SharedLedger};
use crate::background::Background;
use crate::clock::Moment;
use crate::config::{HostSettings, Secret};
use crate::event::{Emitter, EventKind};

/// How long a start waits to learn which loops are paused.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(2);
/// Without notifications, a host that waits for others asks again after a tenth of its wait so far, or this.
const SHORTEST_POLL: Duration = Duration::from_millis(2);

pub struct PostgresFleet {
    shared: Arc<Shared>,
    background: Background,
    connecting: Once,
}

struct Shared {
    tables: Tables,
    news: News,
    lease: Duration,
    events: Emitter,
    paused: watch::Sender<BTreeSet<String>>,
    /// Keeps an older list of pauses from replacing a newer one.
    reading_pauses: tokio::sync::Mutex<()>,
    /// Set once the first attempt to read the pauses is over.
    tried: CancellationToken,
    condition: Mutex<Condition>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    Working,
    Away,
    /// The role may not make the tables, so this process is a fleet by itself.
    Alone,
}

struct PostgresLedger {
    shared: Arc<Shared>,
    loop_name: String,
    member: MemberId,
    wake: Arc<Notify>,
    /// While it asks for more than it is given: since when, and the slots that it has been granted so far.
    waiting: Mutex<Option<(Moment, u64)>>,
    when_alone: Mutex<Ledger>,
}

impl PostgresFleet {
    pub fn new(url: Secret, host: &HostSettings, events: Emitter, background: Background) -> Self {
        let shared = Shared {
            tables: Tables::new(url.clone(), host),
            news: News::new(url, &host.namespace),
            lease: host.lease,
            events,
            paused: watch::Sender::default(),
            reading_pauses: tokio::sync::Mutex::default(),
            tried: CancellationToken::new(),
            condition: Mutex::new(Condition::Working),
        };
        Self { shared: Arc::new(shared), background, connecting: Once::new() }
    }

    fn shared(&self) -> &Arc<Shared> {
        self.connecting.call_once(|| {
            let shared = self.shared.clone();
            self.background.spawn(async move {
                tokio::join!(shared.follow_pauses(), shared.news.listen(&shared.events, shared.lease));
            });
        });
        &self.shared
    }
}

#[async_trait]
impl Fleet for PostgresFleet {
    fn ledger(&self, loop_name: &str, member: MemberId) -> Option<Box<dyn SharedLedger>> {
        let shared = self.shared().clone();
        Some(Box::new(PostgresLedger {
            wake: shared.news.register(member),
            shared,
            loop_name: loop_name.to_owned(),
            member,
            waiting: Mutex::default(),
            when_alone: Mutex::default(),
        }))
    }

    fn is_reachable(&self) -> bool {
        *self.shared.condition.lock() != Condition::Away
    }

    /// The journal is in the same Postgres, so it can know no better.
    async fn pauses(&self, _: BTreeSet<String>) -> watch::Receiver<BTreeSet<String>> {
        let _too_slow = tokio::time::timeout(FIRST_READ_TIMEOUT, self.shared().tried.cancelled()).await;
        self.shared.paused.subscribe()
    }

    async fn set_paused(&self, names: &[String], paused: bool) -> anyhow::Result<()> {
        let shared = self.shared();
        let _one_at_a_time = shared.reading_pauses.lock().await;
        match shared.tables.set_paused(names, paused, &shared.news.pauses_channel).await {
            Ok(()) | Err(TableError::MayNotCreate(_)) => {}
            Err(TableError::Away(why)) => anyhow::bail!(why),
        }
        crate::fleet::note_pauses(&shared.paused, names, paused);
        Ok(())
    }
}

impl Shared {
    async fn follow_pauses(&self) {
        while *self.condition.lock() != Condition::Alone {
            let one_at_a_time = self.reading_pauses.lock().await;
            match self.tables.pauses().await {
                Ok(now) => drop(self.paused.send_if_modified(|known| std::mem::replace(known, now) != *known)),
                Err(trouble) => self.note(Err(trouble)),
            }
            drop(one_at_a_time);
            self.tried.cancel();
            let _routine = tokio::time::timeout(self.lease / 4, self.news.pauses_changed.notified()).await;
        }
    }

    /// Says once what has changed about the server.
    fn note(&self, outcome: Result<(), TableError>) {
        let (condition, event) = match outcome {
            Ok(()) => (Condition::Working, EventKind::info("the fleet's Postgres is back")),
            Err(TableError::Away(why)) => (
                Condition::Away,
                EventKind::warning(format!(
                    "waiting for the fleet's Postgres, and so are loops with a limit, a budget, a schedule or \
                     singleton: {why}"
                )),
            ),
            Err(TableError::MayNotCreate(why)) => (
                Condition::Alone,
                EventKind::warning(format!(
                    "limits, schedules, singletons and pauses cover this process only, because the fleet's tables \
                     cannot be made: {why}; let the role of state-store create tables once, and restart"
                )),
            ),
        };
        let mut current = self.condition.lock();
        if *current != condition && *current != Condition::Alone {
            *current = condition;
            self.events.emit(event);
        }
    }
}

#[async_trait]
impl SharedLedger for PostgresLedger {
    async fn exchange(&self, report: &Report) -> Answer {
        let shared = &self.shared;
        let mut answer = Answer::Unreachable;
        if *shared.condition.lock() != Condition::Alone {
            let exchanged = shared.tables.exchange(&self.loop_name, report, shared.news.channel()).await;
            shared.note(exchanged.map(|given| answer = given));
        }
        if *shared.condition.lock() == Condition::Alone {
            answer = self.when_alone.lock().exchange(Moment::now(), report);
        }

        let mut waiting = self.waiting.lock();
        *waiting = match &answer {
            Answer::Reply(reply) if report.wanted > reply.granted || (report.locks_runs && !reply.has_lock) => {
                waiting.filter(|(_, granted)| *granted == reply.granted).or(Some((Moment::now(), reply.granted)))
            }
            _ => None,
        };
        answer
    }

    async fn news(&self) {
        let waiting = (*self.waiting.lock()).filter(|_| self.shared.news.channel().is_none());
        let poll = waiting.map_or(Duration::MAX, |(since, _)| (Moment::now().since(since) / 10).max(SHORTEST_POLL));
        let _time_to_ask = tokio::time::timeout(poll, self.wake.notified()).await;
    }
}

impl Drop for PostgresLedger {
    fn drop(&mut self) {
        self.shared.news.unregister(self.member);
    }
}
