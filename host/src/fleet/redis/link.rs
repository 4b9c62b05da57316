//! The host's one connection to Redis: keeping it up, and passing on what arrives over it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use parking_lot::Mutex;
use redis::{ConnectionInfo, FromRedisValue, PushKind, Script, ScriptInvocation, Value};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::address::{Address, Connection};
use crate::clock::Moment;
use crate::config::{HostSettings, Secret};
use crate::event::{Emitter, EventKind};
use crate::fleet::MemberId;

const FIRST_RETRY: Duration = Duration::from_millis(25);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RedisLink {
    pub namespace: String,
    lease: Duration,
    /// Where Redis names the member that has news.
    pub wake_channel: String,
    pub paused: watch::Sender<BTreeSet<String>>,
    /// Set once the first attempt to connect is over.
    pub tried: CancellationToken,
    url: Secret,
    events: Emitter,
    current: Mutex<Option<Current>>,
    members: Mutex<HashMap<String, Arc<Notify>>>,
    /// Members whose latest exchange failed, and when. In a Cluster, other shards may answer all the while.
    cut_off: Mutex<BTreeMap<MemberId, Moment>>,
    /// Keeps an older list of pauses from replacing a newer one.
    exchanging_pauses: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Current {
    connection: Connection,
    trouble: mpsc::Sender<String>,
}

impl RedisLink {
    pub fn new(url: Secret, host: &HostSettings, events: Emitter) -> Self {
        Self {
            namespace: host.namespace.clone(),
            lease: host.lease,
            wake_channel: format!(
                "{}:wake:{}",
                host.namespace,
                hex::encode(crate::digest::unique_number().to_be_bytes())
            ),
            paused: watch::Sender::default(),
            tried: CancellationToken::new(),
            url,
            events,
            current: Mutex::default(),
            members: Mutex::default(),
            cut_off: Mutex::default(),
            exchanging_pauses: tokio::sync::Mutex::default(),
        }
    }

    fn renewal_period(&self) -> Duration {
        self.lease / 4
    }

    /// Wakes a member when Redis has news for it, and whenever the connection is new.
    pub fn register(&self, id: String, wake: Arc<Notify>) {
        self.members.lock().insert(id, wake);
    }

    pub fn unregister(&self, id: &str) {
        self.members.lock().remove(id);
    }

    pub fn note_exchange(&self, member: MemberId, has_failed: bool) {
        let mut cut_off = self.cut_off.lock();
        cut_off.remove(&member);
        cut_off.extend(has_failed.then(|| (member, Moment::now())));
    }

    /// One that has not tried for two leases has left.
    fn is_any_member_cut_off(&self) -> bool {
        let (mut cut_off, now) = (self.cut_off.lock(), Moment::now());
        cut_off.retain(|_, failed| now < *failed + self.lease + self.lease);
        !cut_off.is_empty()
    }

    pub fn is_reachable(&self) -> bool {
        !self.tried.is_cancelled() || self.current.lock().is_some()
    }

    pub fn run_id(&self) -> String {
        self.current.lock().as_ref().map_or_default(|current| current.connection.run_id().to_owned())
    }

    /// Runs a script, or fails at once while there is no connection. Any failure gets the connection replaced.
    pub async fn invoke<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> anyhow::Result<T> {
        let Current { mut connection, trouble } = self.current.lock().clone().context("Redis cannot be reached")?;
        let reply = timeout(self.reply_timeout(), connection.invoke(script)).await;
        let reply = reply
            .map_err(|_| anyhow!("it did not answer in time"))
            .and_then(|reply| reply.map_err(|error| anyhow!("{error}")));
        reply.inspect_err(|error| drop(trouble.try_send(error.to_string())))
    }

    /// Reads the fleet's pauses, after making one change to them if asked.
    pub async fn exchange_pauses(&self, change: Option<(&[String], bool)>) -> anyhow::Result<()> {
        static PAUSES: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("pauses.lua")));
        let _one_at_a_time = self.exchanging_pauses.lock().await;
        let mut script = PAUSES.key(self.pauses_key());
        let (names, paused) = change.unwrap_or_default();
        script.arg(paused).arg(names.len()).arg(names).arg(&*self.paused.borrow());
        let states: BTreeMap<String, bool> = self.invoke(&script).await?;
        let now_paused: BTreeSet<_> = states.into_iter().filter_map(|(name, paused)| paused.then_some(name)).collect();
        self.paused.send_if_modified(|known| std::mem::replace(known, now_paused) != *known);
        Ok(())
    }

    pub async fn maintain(self: Arc<Self>) {
        let mut outage: Option<Duration> = None;
        loop {
            let Err(error) = self.serve(&mut outage).await;
            *self.current.lock() = None;
            self.tried.cancel();
            if outage.is_none() {
                self.events.emit(EventKind::warning(format!(
                    "waiting for Redis, and so are loops with a limit, a budget, a schedule or singleton: {error:#}"
                )));
            }
            let wait = outage.map_or(FIRST_RETRY, |wait| wait * 2).min(self.renewal_period()).min(LONGEST_RETRY);
            outage = Some(wait);
            tokio::time::sleep(wait).await;
        }
    }

    /// Makes one connection, and uses it until it fails.
    async fn serve(&self, outage: &mut Option<Duration>) -> anyhow::Result<!> {
        let url = self.url.current().await;
        self.url.take_warning().into_iter().for_each(|warning| self.events.emit(EventKind::warning(warning)));
        let mut address = Address::parse(&url)?;
        let (push_sender, mut pushes) = mpsc::unbounded_channel();
        let pauses_channel = self.pauses_key();
        let connect = async {
            let nodes = address.resolve().await?;
            let connection =
                Connection::open(&nodes, self.reply_timeout(), &[&self.wake_channel, &pauses_channel], push_sender)
                    .await?;
            redis::RedisResult::Ok((nodes, connection))
        };
        let (nodes, connection) = timeout(CONNECT_TIMEOUT, connect)
            .await
            .context("it did not answer")?
            .map_err(|error| anyhow!("{error}"))?;
        let single = matches!(connection, Connection::Single(..));
        let (trouble, mut troubles) = mpsc::channel(1);
        *self.current.lock() = Some(Current { connection, trouble });
        self.exchange_pauses(None).await?;
        self.tried.cancel();
        self.members.lock().values().for_each(|wake| wake.notify_one());

        let pauses_changed = Notify::new();
        let listen = async {
            while let Some(push) = pushes.recv().await {
                match (push.kind, &push.data[..]) {
                    (PushKind::Message, [Value::BulkString(channel), _]) if channel == pauses_channel.as_bytes() => {
                        pauses_changed.notify_one()
                    }
                    (PushKind::Message, [_, Value::BulkString(id)]) => self
                        .members
                        .lock()
                        .get(&*String::from_utf8_lossy(id))
                        .into_iter()
                        .for_each(|wake| wake.notify_one()),
                    (PushKind::Disconnection, _) if single => break,
                    _ => {}
                }
            }
        };
        // By then each member has had an answer on this connection, or has failed on it.
        let proven = Moment::now() + self.reply_timeout() * 2;
        let check = async {
            loop {
                let _routine = timeout(self.renewal_period(), pauses_changed.notified()).await;
                self.exchange_pauses(None).await?;
                // After a failover the old master goes on answering for a while, so it must be left.
                let addresses =
                    |nodes: &[ConnectionInfo]| nodes.iter().map(|node| node.addr().clone()).collect::<Vec<_>>();
                if address.resolve().await.is_ok_and(|now| addresses(&now) != addresses(&nodes)) {
                    bail!("Sentinel has chosen a new master");
                }
                if Moment::now() >= proven && !self.is_any_member_cut_off() && outage.take().is_some() {
                    self.events.emit(EventKind::info("Redis is back"));
                }
            }
        };
        tokio::select! {
            Some(trouble) = troubles.recv() => bail!(trouble),
            () = listen => bail!("the connection was closed"),
            failed = check => failed,
        }
    }

    fn pauses_key(&self) -> String {
        format!("{}:pauses", self.namespace)
    }

    fn reply_timeout(&self) -> Duration {
        (self.lease / 2).min(Duration::from_secs(2))
    }
}
