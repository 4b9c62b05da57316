//! A fleet of one process.

use std::collections::BTreeSet;

use async_trait::async_trait;
use tokio::sync::watch;

use super::{Fleet, MemberId, SharedLedger};

#[derive(Default)]
pub struct LocalFleet {
    paused: watch::Sender<BTreeSet<String>>,
}

#[async_trait]
impl Fleet for LocalFleet {
    fn ledger(&self, _: &str, _: MemberId) -> Option<Box<dyn SharedLedger>> {
        None
    }

    async fn pauses(&self, remembered: BTreeSet<String>) -> watch::Receiver<BTreeSet<String>> {
        self.paused.send_replace(remembered);
        self.paused.subscribe()
    }

    async fn set_paused(&self, name: &str, paused: bool) -> anyhow::Result<()> {
        self.paused.send_if_modified(|names| if paused { names.insert(name.to_owned()) } else { names.remove(name) });
        Ok(())
    }
}
