//! Starts, changes and removes the loops of a running host, and keeps count of them.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Host;
use super::prepare::Prepared;
use crate::admin::{Entry, Roster};
use crate::clock::Moment;
use crate::config::OnGiveUp;
use crate::event::{EventKind, Sink};
use crate::observe::{Tail, systemd};

pub struct Staff {
    pub host: Host,
    pub roster: Arc<Roster>,
    pub pauses: watch::Receiver<BTreeSet<String>>,
    pub census: watch::Sender<Census>,
}

#[derive(Default)]
pub struct Census {
    /// Loops that have not ended.
    pub active: usize,
    /// The first loop that gave up with `on-give-up = "exit"`.
    pub gave_up: Option<String>,
}

impl Staff {
    pub fn start(&self, prepared: Prepared) {
        let (name, source, tail) =
            (prepared.grants.settings.name.clone(), prepared.source.clone(), Arc::<Tail>::default());
        let sink = self.host.settings().listen.map(|_| tail.clone() as Arc<dyn Sink>);
        let (new_loop, plugin, heartbeat) = self.host.plugin_loop(prepared, sink);
        let paused = self.pauses.borrow().contains(&name);
        new_loop.0.set_paused(paused);
        let entry = Arc::new(Entry {
            name,
            source,
            running: new_loop.start(),
            plugin,
            heartbeat,
            tail,
            removed: CancellationToken::new(),
        });
        if paused {
            entry
                .running
                .events()
                .emit(EventKind::info("the fleet has this loop paused; `wasm-iterate resume` starts it"));
        }
        self.roster.insert(entry.clone());
        self.census.send_modify(|census| census.active += 1);
        self.host.background.service(keep_count(entry, self.census.clone()));
    }

    /// Puts new code or settings in force, and says whether anything changed.
    pub fn change(&self, entry: &Entry, Prepared { source, code, grants }: Prepared) -> bool {
        self.roster.insert(Arc::new(Entry { source, ..entry.clone() }));
        let new_settings = !Arc::ptr_eq(&grants, &entry.plugin.grants());
        let message = match (code.digest != entry.plugin.code().digest, new_settings) {
            (true, true) => "new code and settings",
            (true, false) => "new code",
            (false, true) => "new settings",
            (false, false) => return false,
        };
        entry.running.events().emit(EventKind::Reloaded { digest: code.digest.clone(), message: message.into() });
        entry.plugin.deploy(code, grants.clone());
        if new_settings {
            entry.heartbeat.configure(&grants.settings, grants.trust.clone());
            entry.running.reconfigure(grants.settings.clone());
            super::sampler::start(&self.host, &grants, &entry.running);
        }
        entry.running.revive();
        true
    }

    /// Drains a loop that the file no longer has. Its running iterations are not cut off.
    pub fn remove(&self, entry: Arc<Entry>) {
        entry.running.drain(Moment::NEVER);
        let roster = self.roster.clone();
        self.host.background.service(async move {
            entry.running.ended().await;
            roster.remove(&entry.name);
            entry.removed.cancel();
        });
    }

    pub async fn follow_pauses(self: Arc<Self>) {
        let mut pauses = self.pauses.clone();
        while pauses.changed().await.is_ok() {
            let paused = pauses.borrow_and_update().clone();
            self.roster.all().iter().for_each(|entry| entry.running.set_paused(paused.contains(&entry.name)));
        }
    }

    pub fn summary(&self) -> String {
        summary(self.census.borrow().active)
    }
}

async fn keep_count(entry: Arc<Entry>, census: watch::Sender<Census>) {
    let running = &entry.running;
    loop {
        running.winding_down().await;
        if running.has_given_up() && running.settings().on_give_up == OnGiveUp::Exit {
            census.send_modify(|census| census.gave_up = census.gave_up.take().or(Some(entry.name.clone())));
        }
        running.ended().await;
        census.send_modify(|census| census.active -= 1);
        if !running.is_draining() {
            systemd::status(&summary(census.borrow().active));
        }
        if entry.removed.run_until_cancelled(running.restarted()).await.is_none() {
            return;
        }
        census.send_modify(|census| census.active += 1);
        systemd::status(&summary(census.borrow().active));
    }
}

fn summary(active: usize) -> String {
    format!("{active} loop{} running", if active == 1 { "" } else { "s" })
}
