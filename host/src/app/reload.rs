//! Brings running loops into line with their files. New code is compiled and checked while the old runs.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot};

use super::machine;
use super::prepare::{Others, Wanted};
use super::service::Plan;
use super::staff::Staff;
use super::watch::Watcher;
use crate::admin::{Entry, ReloadRequest};
use crate::config::{Config, HostSettings, Source};
use crate::event::EventKind;
use crate::observe::systemd;

pub struct Reloader {
    pub staff: Arc<Staff>,
    pub plan: Arc<Plan>,
    /// For reloads that must wait for something.
    pub later: mpsc::Sender<ReloadRequest>,
}

enum Cause {
    /// An operator asked, for one loop or for all. That gives rolled-back code another chance.
    Operator(Option<String>),
    /// These plugins, or the TOML file, have changed.
    Watch(HashSet<Source>),
}

impl Reloader {
    /// Reloads, one at a time, whenever there is cause.
    pub async fn serve(self, mut hangups: Signal, mut requests: mpsc::Receiver<ReloadRequest>, mut watcher: Watcher) {
        loop {
            let (cause, reply) = tokio::select! {
                Some(()) = hangups.recv() => (Cause::Operator(None), None),
                Some(request) = requests.recv() => (Cause::Operator(request.loop_name), Some(request.reply)),
                changed = watcher.changes() => (Cause::Watch(changed), None),
            };
            systemd::reloading();
            let outcome = self.reload(&cause, &mut watcher).await;
            if let (Cause::Watch(changed), Err(_)) = (&cause, &outcome) {
                watcher.postpone(changed);
            }
            systemd::ready(&self.staff.summary());
            match (reply, outcome) {
                (Some(reply), outcome) => drop(reply.send(outcome)),
                (None, Ok(summary)) if matches!(cause, Cause::Operator(_)) => {
                    self.staff.host.events.emit(EventKind::info(format!("reload: {summary}")))
                }
                (None, _) => {}
            }
        }
    }

    async fn reload(&self, cause: &Cause, watcher: &mut Watcher) -> Result<String, String> {
        let Staff { host, roster, .. } = &*self.staff;
        let plan = self.plan.clone();
        let read = tokio::task::spawn_blocking(move || {
            (plan.read)().and_then(|config| machine::check(&config.loops).map(|()| config))
        });
        let Config { host: settings, loops } =
            read.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| self.reject(None, &error))?;
        self.mention_host_changes(&settings);
        let running = roster.all();
        watcher.follow(loops.iter().map(|one| &one.source).chain(running.iter().map(|entry| &entry.source)));

        let in_scope = |name: &str| !matches!(cause, Cause::Operator(Some(only)) if only != name);
        let names: HashSet<_> = loops.iter().map(|one| one.settings.name.clone()).collect();
        let mut removed = running.clone();
        removed.retain(|entry| in_scope(&entry.name) && !names.contains(&entry.name) && !entry.running.is_draining());

        let others = Others {
            lanes: machine::lanes(&loops),
            grants: running.iter().map(|entry| entry.plugin.grants()).collect(),
        };
        let mut file_changed = !removed.is_empty();
        let (mut entries, mut wanted) = (Vec::new(), Vec::new());
        for config in loops.into_iter().filter(|one| in_scope(&one.settings.name)) {
            let entry = roster.get(&config.settings.name);
            if let Some(leaving) = entry.as_ref().filter(|entry| entry.running.is_draining()) {
                self.add_again_later(leaving.clone());
                continue;
            }
            let edited = entry
                .as_ref()
                .is_none_or(|entry| entry.source != config.source || *entry.running.settings() != config.settings);
            file_changed |= edited;
            let barred = match cause {
                Cause::Watch(changed) if !edited && !changed.contains(&config.source) => continue,
                Cause::Watch(_) => entry.as_ref().and_then(|entry| entry.plugin.barred_digest()),
                Cause::Operator(_) => None,
            };
            wanted.push(Wanted { config, running: entry.as_ref().map(|entry| entry.plugin.clone()), barred });
            entries.push(entry);
        }

        let mut loader = host.loader.clone();
        loader.unhurried = true;
        let (mut ready, mut rejection) = (Vec::new(), None);
        for (entry, prepared) in entries.into_iter().zip(host.prepare(&loader, wanted, &others).await) {
            match prepared {
                Ok(prepared) => ready.push((entry, prepared)),
                Err(error) => rejection = rejection.or(Some(self.reject(entry.as_deref(), &error))),
            }
        }
        // An edit of the file is applied whole or not at all. Plugins alone are independent of each other.
        if let Some(why) = rejection.clone().filter(|_| file_changed) {
            return Err(why);
        }

        let (mut added, mut changed) = (0, 0);
        for (entry, prepared) in ready {
            match entry {
                Some(entry) => changed += usize::from(self.staff.change(&entry, prepared)),
                None => {
                    self.staff.start(prepared);
                    added += 1;
                }
            }
        }
        let summary = match (added, changed, removed.len()) {
            (0, 0, 0) => "nothing has changed".into(),
            (added, changed, removed) => format!("{added} added, {changed} changed, {removed} removed"),
        };
        removed.into_iter().for_each(|entry| self.staff.remove(entry));
        rejection.map_or(Ok(summary), Err)
    }

    /// A loop that an earlier reload removed must end before it comes back.
    fn add_again_later(&self, leaving: Arc<Entry>) {
        leaving.running.events().emit(EventKind::info("it starts again once its last iterations have finished"));
        let (later, census) = (self.later.clone(), self.staff.census.clone());
        // It counts as running meanwhile, or a host with no other loop would exit.
        census.send_modify(|census| census.active += 1);
        self.staff.host.background.service(async move {
            leaving.removed.cancelled().await;
            let (reply, outcome) = oneshot::channel();
            let _host_is_draining = later.send(ReloadRequest { loop_name: Some(leaving.name.clone()), reply }).await;
            let _rejections_are_logged = outcome.await;
            census.send_modify(|census| census.active -= 1);
        });
    }

    fn reject(&self, entry: Option<&Entry>, error: &anyhow::Error) -> String {
        let only = self.staff.roster.only();
        // With a single loop, whatever went wrong concerns that loop.
        let entry = entry.or(only.as_deref());
        let message = format!("{error:#}").replace('\n', "; ");
        let (events, digest) = match entry {
            Some(entry) => (entry.running.events(), entry.plugin.code().digest.clone()),
            None => (&self.staff.host.events, String::new()),
        };
        events.emit(EventKind::ReloadRejected { digest, message: message.clone() });
        message
    }

    fn mention_host_changes(&self, settings: &HostSettings) {
        let host = &self.staff.host;
        if settings != host.settings() {
            host.events
                .emit(EventKind::warning("the host's own settings have changed, and take effect only at a restart"));
        }
    }
}
