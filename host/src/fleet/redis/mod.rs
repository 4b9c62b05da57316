//! A fleet of the hosts that share a Redis, where `sync.lua` keeps each loop's ledger.

mod address;
#[cfg(test)]
mod agreement;
mod link;
mod node;
mod script;
mod sentinel;

use std::collections::BTreeSet;
use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Notify, watch};

use self::link::RedisLink;
use super::{Answer, Fleet, MemberId, Report, SharedLedger};
use crate::background::Background;
use crate::config::{HostSettings, Secret};
use crate::event::Emitter;

/// How long loops that do not need Redis wait at the start to learn whether they are paused.
const FIRST_READ_TIMEOUT: Duration = Duration::from_millis(500);

pub struct RedisFleet {
    link: Arc<RedisLink>,
    background: Background,
    connecting: Once,
}

struct RedisLedger {
    link: Arc<RedisLink>,
    loop_name: String,
    member: MemberId,
    news: Arc<Notify>,
}

pub fn validate_url(url: &Secret) -> anyhow::Result<()> {
    address::Address::parse(&url.reveal()).map(drop)
}

impl RedisFleet {
    pub fn new(url: Secret, host: &HostSettings, events: Emitter, background: Background) -> Self {
        Self { link: Arc::new(RedisLink::new(url, host, events)), background, connecting: Once::new() }
    }

    /// It connects at first use, which leaves an embedding program time to choose its TLS provider.
    fn link(&self) -> &Arc<RedisLink> {
        self.connecting.call_once(|| self.background.spawn(self.link.clone().maintain()));
        &self.link
    }
}

#[async_trait]
impl Fleet for RedisFleet {
    fn ledger(&self, loop_name: &str, member: MemberId) -> Option<Box<dyn SharedLedger>> {
        let (link, news) = (self.link().clone(), Arc::<Notify>::default());
        link.register(member.to_string(), news.clone());
        Some(Box::new(RedisLedger { link, loop_name: loop_name.to_owned(), member, news }))
    }

    async fn pauses(&self, remembered: BTreeSet<String>) -> watch::Receiver<BTreeSet<String>> {
        self.link.paused.send_modify(|paused| paused.extend(remembered));
        let _too_slow = tokio::time::timeout(FIRST_READ_TIMEOUT, self.link().tried.cancelled()).await;
        self.link.paused.subscribe()
    }

    async fn set_paused(&self, names: &[String], paused: bool) -> anyhow::Result<()> {
        self.link().exchange_pauses(Some((names, paused))).await
    }

    fn is_reachable(&self) -> bool {
        self.link.is_reachable()
    }
}

#[async_trait]
impl SharedLedger for RedisLedger {
    async fn exchange(&self, report: &Report) -> Answer {
        let exchange = async {
            let mut call =
                script::call(&script::SYNC, &self.link.namespace, &self.loop_name, &self.link.wake_channel, report)?;
            call.arg(self.link.run_id());
            anyhow::Ok(script::answer(&self.link.invoke::<String>(&call).await?)?)
        };
        // The link logs what is wrong, once for all loops.
        let answer = exchange.await;
        self.link.note_exchange(self.member, answer.is_err());
        answer.unwrap_or(Answer::Unreachable)
    }

    async fn news(&self) {
        self.news.notified().await;
    }
}

impl Drop for RedisLedger {
    fn drop(&mut self) {
        self.link.unregister(&self.member.to_string());
    }
}
