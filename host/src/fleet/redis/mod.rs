//! A fleet of the hosts that share a Redis.
//!
//! For each loop a host holds one leased session, and exchanges running totals with `sync.lua`,
//! which keeps the queue and grants slots. Totals make every exchange safe to repeat.

mod address;
mod exchange;
mod gate;
mod link;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;

use self::gate::RedisGate;
use self::link::Link;
use super::{Fleet, Gate, Member, Terms};
use crate::background::Background;
use crate::config::{HostSettings, Secret};
use crate::event::Emitter;

/// How long loops that do not need Redis wait at the start to learn whether they are paused.
const FIRST_CONTACT: Duration = Duration::from_millis(500);

pub struct Redis {
    link: Arc<Link>,
    background: Background,
}

pub fn validate_url(url: &Secret) -> anyhow::Result<()> {
    address::Address::parse(&url.reveal()).map(drop)
}

impl Redis {
    pub fn new(url: Secret, host: &HostSettings, events: Emitter, background: Background) -> Self {
        let link = Arc::new(Link::new(url, host, events));
        background.service(link.clone().maintain());
        Self { link, background }
    }
}

#[async_trait]
impl Fleet for Redis {
    fn join(&self, member: Member, terms: Terms) -> Arc<dyn Gate> {
        let gate = Arc::new(RedisGate::new(self.link.clone(), member, terms));
        self.background.errand(gate.clone().keep_in_step());
        gate
    }

    async fn pauses(&self) -> watch::Receiver<BTreeSet<String>> {
        let _too_slow = tokio::time::timeout(FIRST_CONTACT, self.link.tried.cancelled()).await;
        self.link.paused.subscribe()
    }

    async fn set_paused(&self, name: &str, paused: bool) -> anyhow::Result<()> {
        self.link.exchange_pauses(Some((name, paused))).await
    }
}
