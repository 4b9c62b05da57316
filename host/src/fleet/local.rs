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

    async fn set_paused(&self, names: &[String], paused: bool) -> anyhow::Result<()> {
        crate::fleet::note_pauses(&self.paused, names, paused);
        Ok(())
    }
}
