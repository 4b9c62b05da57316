//! Notifications that another host has freed a slot or changed a pause. They only save asking.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::tables::Tables;
use crate::config::Secret;
use crate::event::{Emitter, EventKind};
use crate::fleet::MemberId;
use crate::postgres::{Pool, Statement};
use crate::tls::Trust;

/// How long a notification to itself may take before the host concludes that none can arrive.
const TRIAL: Duration = Duration::from_secs(2);
/// How long it then does without, in case it was only a slow moment.
const RETRIAL: Duration = Duration::from_mins(10);

pub struct News {
    pub pauses_channel: String,
    pub pauses_changed: Notify,
    channel: String,
    pool: Arc<Pool>,
    is_listening: AtomicBool,
    members: Mutex<HashMap<String, Arc<Notify>>>,
}

enum Deafness {
    ConnectionLost,
    /// As behind a pooler in transaction mode.
    NothingArrives,
}

impl News {
    pub fn new(url: Secret, namespace: &str) -> Self {
        Self {
            pauses_channel: format!(
                "wasm_iterate_{}",
                hex::encode(&crate::digest::sha256(&[namespace.as_bytes()])[..12])
            ),
            pauses_changed: Notify::new(),
            channel: format!("wasm_iterate_{:016x}", crate::digest::unique_number()),
            pool: Pool::new(url, Trust::default(), "wasm-iterate news".into(), 1, Default::default()),
            is_listening: AtomicBool::new(false),
            members: Mutex::default(),
        }
    }

    /// Where this host can be told, while it can.
    pub fn channel(&self) -> Option<&str> {
        self.is_listening.load(Relaxed).then_some(&self.channel)
    }

    pub fn register(&self, member: MemberId) -> Arc<Notify> {
        self.members.lock().entry(member.to_string()).or_default().clone()
    }

    pub fn unregister(&self, member: MemberId) {
        self.members.lock().remove(&member.to_string());
    }

    pub async fn listen(&self, tables: &Tables, events: &Emitter, lease: Duration) {
        let mut has_told = false;
        loop {
            let Err(deafness) = self.listen_once(tables, lease).await;
            self.set_listening(false);
            let wait = match deafness {
                Deafness::ConnectionLost => lease / 4,
                Deafness::NothingArrives => RETRIAL,
            };
            if matches!(deafness, Deafness::NothingArrives) && !std::mem::replace(&mut has_told, true) {
                events.emit(EventKind::info(
                    "the fleet's Postgres passes on no notifications, as behind a pooler, so waiting loops poll it",
                ));
            }
            tokio::time::sleep(wait).await;
        }
    }

    async fn listen_once(&self, tables: &Tables, lease: Duration) -> Result<Infallible, Deafness> {
        let mut connection = self.pool.get().await.map_err(|_| Deafness::ConnectionLost)?;
        let listen = |channel| Statement::new(&format!("listen {channel}"), []);
        alive(lease, connection.run(&listen(&self.channel))).await?;
        alive(lease, tables.notify(&self.channel)).await?;
        timeout(TRIAL, connection.notification())
            .await
            .map_err(|_| Deafness::NothingArrives)?
            .map_err(|_| Deafness::ConnectionLost)?;
        alive(lease, connection.run(&listen(&self.pauses_channel))).await?;
        self.set_listening(true);
        loop {
            let Ok(received) = timeout(6 * lease, connection.notification()).await else {
                // Silence may be a connection that was dropped without a word. What comes during this check is lost.
                alive(lease, connection.run(&Statement::new("select", []))).await?;
                self.wake_all();
                continue;
            };
            match received.map_err(|_| Deafness::ConnectionLost)? {
                (channel, _) if channel == self.pauses_channel => self.pauses_changed.notify_one(),
                (_, member) => self.members.lock().get(&member).into_iter().for_each(|wake| wake.notify_one()),
            }
        }
    }

    fn set_listening(&self, is_listening: bool) {
        if self.is_listening.swap(is_listening, Relaxed) != is_listening {
            self.wake_all();
        }
    }

    fn wake_all(&self) {
        self.members.lock().values().for_each(|wake| wake.notify_one());
    }
}

async fn alive<T, E>(patience: Duration, call: impl Future<Output = Result<T, E>>) -> Result<T, Deafness> {
    timeout(patience, call).await.ok().and_then(Result::ok).ok_or(Deafness::ConnectionLost)
}
