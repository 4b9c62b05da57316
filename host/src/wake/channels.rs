//! Postgres's notifications, on one connection for each database.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::Signal;
use crate::background::Background;
use crate::config::Secret;
use crate::event::{Emitter, EventKind};
use crate::postgres::{ListenError, Listener, Pool};
use crate::tls::Trust;

const TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub struct Databases {
    all: Arc<Mutex<Vec<Arc<ListenedDatabase>>>>,
    background: Background,
    events: Emitter,
}

struct ListenedDatabase {
    url: Secret,
    trust: Trust,
    channels: Mutex<HashMap<String, watch::Sender<bool>>>,
    has_new_channel: Notify,
}

impl Databases {
    pub fn new(background: Background, events: Emitter) -> Self {
        Self { all: Arc::default(), background, events }
    }

    pub fn subscribe(&self, url: &Secret, trust: &Trust, channel: &str) -> Signal {
        let mut all = self.all.lock();
        let found = all.iter().find(|database| database.url == *url && database.trust == *trust).cloned();
        let database = found.unwrap_or_else(|| {
            let (channels, has_new_channel) = Default::default();
            let database =
                Arc::new(ListenedDatabase { url: url.clone(), trust: trust.clone(), channels, has_new_channel });
            all.push(database.clone());
            self.background.spawn(database.clone().serve(self.all.clone(), self.events.clone()));
            database
        });
        let signal = database.channels.lock().entry(channel.to_owned()).or_default().subscribe();
        database.has_new_channel.notify_one();
        signal
    }
}

impl ListenedDatabase {
    /// Listens for as long as any loop has subscribed.
    async fn serve(self: Arc<Self>, all: Arc<Mutex<Vec<Arc<Self>>>>, events: Emitter) {
        let unwanted = async {
            loop {
                let senders: Vec<_> = {
                    let (mut all, mut channels) = (all.lock(), self.channels.lock());
                    channels.retain(|_, sender| !sender.is_closed());
                    if channels.is_empty() {
                        return all.retain(|database| !Arc::ptr_eq(database, &self));
                    }
                    channels.values().cloned().collect()
                };
                select_all(senders.iter().map(|sender| Box::pin(sender.closed()))).await;
            }
        };
        tokio::select! {
            () = unwanted => {}
            never = self.keep_listening(&events) => match never {},
        }
    }

    async fn keep_listening(&self, events: &Emitter) -> ! {
        let pool =
            Pool::new(self.url.clone(), self.trust.clone(), "wasm-iterate wake-on".into(), 2, Default::default());
        let mut last_wait = None;
        loop {
            let Err(error) = self.listen(&pool, events, &mut last_wait).await;
            let (why, wait) = match error {
                ListenError::ConnectionLost(why) => {
                    (why, last_wait.map_or(FIRST_RETRY, |wait: Duration| (wait * 2).min(LONGEST_RETRY)))
                }
                ListenError::NothingArrives => (
                    "Postgres passes on no notifications, as behind a pooler in transaction mode; connect directly, \
                     or in session mode"
                        .into(),
                    ListenError::RETRY_WAIT,
                ),
            };
            let before = last_wait.replace(wait);
            if before.is_none_or(|before| wait == ListenError::RETRY_WAIT && before != wait) {
                events.emit(EventKind::warning(format!(
                    "wake-on cannot listen, so loops poll at their wait-time: {why}"
                )));
            }
            tokio::time::sleep(wait).await;
        }
    }

    async fn listen(
        &self,
        pool: &Arc<Pool>,
        events: &Emitter,
        last_wait: &mut Option<Duration>,
    ) -> Result<!, ListenError> {
        let (mut listener, mut listened) = (Listener::open(pool, TIMEOUT).await?, HashSet::new());
        self.follow_channels(&mut listener, &mut listened).await?;
        if last_wait.take().is_some() {
            events.emit(EventKind::info("wake-on listens again"));
        }
        loop {
            if listener.has_missed_any() {
                listened.iter().for_each(|channel| self.wake(channel));
            }
            tokio::select! {
                heard = listener.next(LONGEST_SILENCE) => match heard? {
                    Some((channel, _)) => self.wake(&channel),
                    None => listener.check().await?,
                },
                () = self.has_new_channel.notified() => self.follow_channels(&mut listener, &mut listened).await?,
            }
            // A storm comes in large reads, which would otherwise keep the thread.
            tokio::task::consume_budget().await;
        }
    }

    async fn follow_channels(
        &self,
        listener: &mut Listener,
        listened: &mut HashSet<String>,
    ) -> Result<(), ListenError> {
        let wanted: HashSet<_> = self.channels.lock().keys().cloned().collect();
        for channel in listened.difference(&wanted) {
            listener.unlisten(channel).await?;
        }
        for channel in wanted.difference(listened) {
            listener.listen(channel).await?;
            // Work may have come before this.
            self.wake(channel);
        }
        *listened = wanted;
        Ok(())
    }

    fn wake(&self, channel: &str) {
        if let Some(sender) = self.channels.lock().get(channel) {
            sender.send_replace(true);
        }
    }
}
