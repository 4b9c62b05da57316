//! Notifications that another host has freed a slot or changed a pause. They only save asking.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::Secret;
use crate::event::{Emitter, EventKind};
use crate::fleet::MemberId;
use crate::postgres::{ListenError, Listener, Pool};
use crate::tls::Trust;

pub struct News {
    pub pauses_channel: String,
    pub pauses_changed: Notify,
    channel: String,
    pool: Arc<Pool>,
    is_listening: AtomicBool,
    members: Mutex<HashMap<String, Arc<Notify>>>,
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
            pool: Pool::new(url, Trust::default(), "wasm-iterate news".into(), 2, Default::default()),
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

    pub async fn listen(&self, events: &Emitter, lease: Duration) {
        let mut has_told = false;
        loop {
            let Err(error) = self.listen_once(lease).await;
            self.set_listening(false);
            let wait = match error {
                ListenError::ConnectionLost(_) => lease / 4,
                ListenError::NothingArrives => ListenError::RETRY_WAIT,
            };
            if matches!(error, ListenError::NothingArrives) && !std::mem::replace(&mut has_told, true) {
                events.emit(EventKind::info(
                    "the fleet's Postgres passes on no notifications, as behind a pooler, so waiting loops poll it",
                ));
            }
            tokio::time::sleep(wait).await;
        }
    }

    async fn listen_once(&self, lease: Duration) -> Result<!, ListenError> {
        let mut listener = Listener::open(&self.pool, lease).await?;
        listener.listen(&self.channel).await?;
        listener.listen(&self.pauses_channel).await?;
        self.set_listening(true);
        loop {
            match listener.next(6 * lease).await? {
                Some((channel, _)) if channel == self.pauses_channel => self.pauses_changed.notify_one(),
                Some((_, member)) => self.members.lock().get(&member).into_iter().for_each(|wake| wake.notify_one()),
                None => listener.check().await?,
            }
            if listener.has_missed_any() {
                self.wake_all();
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
