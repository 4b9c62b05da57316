//! A bounded pool that takes back only clean connections.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::outage::ReachedDatabase;
use super::session::{self, Purpose};
use super::{Connection, Error, Reply, Statement, Target};
use crate::clock::Moment;
use crate::config::Secret;
use crate::text::Rounded;
use crate::threads::ThreadShare;
use crate::tls::Trust;

/// Shorter than the idle limits of common load balancers, which drop connections without a word.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// A server that takes longer than this to let a connection in is taken to be away.
const AWAY_AFTER: Duration = Duration::from_millis(250);
const ABANDONED_LOGIN: Duration = Duration::from_secs(1);
/// Connections beyond a pool's size, for what must not wait behind the rest.
const RESERVE: usize = 2;

pub struct Pool {
    url: Secret,
    trust: Trust,
    purpose: Purpose,
    permits: Arc<Semaphore>,
    reserve: Arc<Semaphore>,
    threads: ThreadShare,
    idle: Mutex<Idle>,
    /// Since when attempts to connect to a database that was reached before have gone unanswered.
    unanswered_since: Mutex<Option<Moment>>,
}

#[derive(Default)]
struct Idle {
    /// Oldest first, each with the URL that it was opened from.
    connections: Vec<(Connection, Arc<str>, Moment)>,
    sweeping: bool,
    /// Connections lent before this last changed are not taken back.
    generation: u64,
}

/// A connection on loan. Dropping it closes it; [`Pooled::finish`] does better.
pub struct Pooled {
    pool: Arc<Pool>,
    connection: Connection,
    url: Arc<str>,
    generation: u64,
    _permit: OwnedSemaphorePermit,
}

impl Pool {
    /// Connects only when first asked.
    pub fn new(url: Secret, trust: Trust, purpose: Purpose, size: u32, threads: ThreadShare) -> Arc<Self> {
        Arc::new(Self {
            url,
            trust,
            purpose,
            reserve: Arc::new(Semaphore::new(RESERVE)),
            permits: Arc::new(Semaphore::new(size as usize)),
            threads,
            idle: Mutex::default(),
            unanswered_since: Mutex::default(),
        })
    }

    pub async fn get(self: &Arc<Self>) -> Result<Pooled, Error> {
        self.get_under(&self.permits).await
    }

    /// Like [`Self::get`], even while all others are in use.
    pub async fn get_reserved(self: &Arc<Self>) -> Result<Pooled, Error> {
        self.get_under(if self.permits.available_permits() > 0 { &self.permits } else { &self.reserve }).await
    }

    async fn get_under(self: &Arc<Self>, permits: &Arc<Semaphore>) -> Result<Pooled, Error> {
        let permit = permits.clone().acquire_owned().await.map_err(unusable)?;
        let url = self.url.current().await;
        let generation = self.idle.lock().generation;
        if let Some(connection) = self.take_idle(&url) {
            return Ok(Pooled { pool: self.clone(), connection, url, generation, _permit: permit });
        }
        let pool = self.clone();
        let open = async move {
            Ok(Pooled { connection: pool.open(url.clone()).await?, pool, url, generation, _permit: permit })
        };
        let (asker, opened) = oneshot::channel();
        tokio::spawn(open_for(asker, open));
        opened.await.map_err(unusable)?
    }

    /// Runs one of the host's own statements.
    pub async fn run(self: &Arc<Self>, statement: &Statement) -> Result<Reply, Error> {
        let mut connection = self.get().await?;
        let reply = connection.run(statement).await;
        let _reply_says_it_all = connection.finish().await;
        reply
    }

    /// Ends every session, those on loan when they come back, and with them their locks and settings.
    pub fn retire_all(&self) {
        let mut idle = self.idle.lock();
        idle.generation += 1;
        idle.connections.clear();
    }

    /// The outage that those who are waiting for a connection have met, if any.
    pub fn silence(&self, now: Moment) -> Option<String> {
        let waited = Some(now.since((*self.unanswered_since.lock())?)).filter(|waited| *waited >= AWAY_AFTER)?;
        Some(format!("Postgres has not answered a connection for {}", Rounded(waited)))
    }

    async fn open(&self, url: Arc<str>) -> Result<Connection, Error> {
        let trust = self.trust.clone();
        let target = self.threads.run(move || Target::parse(&url, &trust).map(Arc::new));
        let target = target.await.map_err(unusable)?.map_err(unusable)?;
        if ReachedDatabase::includes(&target) {
            self.unanswered_since.lock().get_or_insert_with(Moment::now);
        }
        let opened = session::open(&target, &self.purpose, &self.threads).await;
        if !opened.as_ref().is_err_and(|error| error.outage().is_some()) {
            *self.unanswered_since.lock() = None;
        }
        opened
    }

    fn take_idle(&self, url: &Arc<str>) -> Option<Connection> {
        let mut idle = self.idle.lock();
        std::iter::from_fn(|| idle.connections.pop()).find_map(|(mut connection, opened_from, _)| {
            (opened_from == *url && connection.is_quiet()).then_some(connection)
        })
    }

    async fn sweep(pool: Weak<Self>) {
        let mut next = Moment::now() + IDLE_TIMEOUT;
        loop {
            next.reached().await;
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.idle.lock();
            idle.connections.retain(|(.., since)| *since + IDLE_TIMEOUT > next);
            idle.sweeping = !idle.connections.is_empty();
            let Some((.., oldest)) = idle.connections.first() else { return };
            next = *oldest + IDLE_TIMEOUT;
        }
    }
}

impl Pooled {
    /// Returns a clean connection to the pool. Any other is closed, after its statement is cancelled, which can fail.
    pub async fn finish(mut self) -> Result<(), Error> {
        if self.connection.has_turned_read_only() {
            // New connections may reach the server that has taken over.
            self.pool.retire_all();
        }
        if self.connection.is_busy() || self.connection.in_transaction() {
            let abandoned = Box::pin(self.connection.abandon()).await;
            tokio::spawn(session::terminate_abandoned(self.connection));
            return abandoned;
        }
        *self.pool.unanswered_since.lock() = None;
        let mut idle = self.pool.idle.lock();
        if idle.generation != self.generation {
            return Ok(());
        }
        idle.connections.push((self.connection, self.url, Moment::now()));
        if !std::mem::replace(&mut idle.sweeping, true) {
            tokio::spawn(Pool::sweep(Arc::downgrade(&self.pool)));
        }
        Ok(())
    }
}

/// Goes on for a while after the asker has given up. One whose timeout is shorter than a login would otherwise never
/// get a connection, and would take a healthy server to be away.
async fn open_for(
    mut asker: oneshot::Sender<Result<Pooled, Error>>,
    open: impl Future<Output = Result<Pooled, Error>>,
) {
    let abandoned = async {
        asker.closed().await;
        tokio::time::sleep(ABANDONED_LOGIN).await;
    };
    let opened = tokio::select! {
        opened = open => opened,
        () = abandoned => return,
    };
    if let Err(Ok(unwanted)) = asker.send(opened) {
        let _it_is_unused = unwanted.finish().await;
    }
}

fn unusable(error: impl std::fmt::Display) -> Error {
    Error::Unavailable { why: format!("postgres: {error:#}"), is_outage: false }
}

impl Deref for Pooled {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
