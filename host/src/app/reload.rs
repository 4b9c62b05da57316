//! Brings running loops into line with their files. New code is compiled and checked while the old runs.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;

use super::Host;
use super::config_source::{ConfigSource, Purpose};
use super::prepare::{Compilations, LoopRequest, Prepared};
use super::reload_causes::{Causes, ReloadSources};
use super::watch::Watcher;
use crate::config::{Config, LoopConfig};
use crate::error::Error;
use crate::event::EventKind;
use crate::lifecycle::Command;
use crate::observe::systemd;
use crate::plugin::{HostLanes, LoadPriority};
use crate::registry::RegisteredLoop;

/// How long a reload waits for the TOML file and the files that it names.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Reloader<'a> {
    pub host: &'a Host,
    pub config_source: ConfigSource,
    pub pauses: watch::Receiver<BTreeSet<String>>,
}

/// What a reload would do, before anything is loaded.
#[derive(Default)]
struct Differences {
    requests: Vec<LoopRequest>,
    /// For each request, the loop of that name.
    existing: Vec<Option<Arc<RegisteredLoop>>>,
    removed: Vec<Arc<RegisteredLoop>>,
    host_lanes: HostLanes,
    file_changed: bool,
}

impl Reloader<'_> {
    /// Reloads whenever there is cause. A cause that comes during a reload starts it over, with both in mind.
    pub async fn serve(&self, mut sources: ReloadSources) {
        let mut was_unreadable = false;
        loop {
            let (mut causes, mut compilations) = (Causes::default(), Compilations::default());
            sources.add_next(&mut causes).await;
            systemd::reloading();
            let outcome = loop {
                let compared = self.compare(&causes, &mut sources.watcher).await;
                if std::mem::replace(&mut was_unreadable, compared.is_err()) && compared.is_ok() {
                    self.host.notices.set_rejection(None);
                }
                let differences = match compared {
                    Ok(differences) => differences,
                    Err(error) => break Err(self.reject_whole(self.reject(None, format!("{error:#}")))),
                };
                tokio::select! {
                    outcome = self.apply(differences, &mut compilations) => break outcome,
                    () = sources.add_next(&mut causes) => {}
                }
            };
            systemd::ready(self.host.registry.activity().borrow().active);
            if outcome.is_ok() && (causes.asked_for_all || !causes.changed.is_empty()) {
                self.host.notices.set_rejection(None);
            }
            match &outcome {
                Ok(summary) if causes.by_signal => self.host.events.emit(EventKind::info(format!("reload: {summary}"))),
                Err(_) if !causes.changed.is_empty() => sources.watcher.postpone(&causes.changed),
                _ => {}
            }
            causes.replies.into_iter().for_each(|reply| drop(reply.send(outcome.clone())));
        }
    }

    /// Starts a loop that the host does not have yet.
    pub fn start(&self, prepared: Prepared) -> Result<(), Error> {
        let registered = self.host.register_plugin(prepared)?;
        let (running, paused) = (&registered.running, self.pauses.borrow().contains(&registered.name));
        running.command(Command::SetPaused(paused));
        running.command(Command::Start);
        if paused {
            running.events().emit(EventKind::info("this loop is paused; `wasm-iterate resume` starts it"));
        }
        Ok(())
    }

    async fn compare(&self, causes: &Causes, watcher: &mut Watcher) -> anyhow::Result<Differences> {
        let read = tokio::time::timeout(READ_TIMEOUT, self.config_source.read()).await;
        let (Config { host: settings, loops }, host_lanes) =
            read.context("the settings could not be read in 10s; a file that they name may be on a stalled mount")??;
        if settings != *self.host.settings() {
            let warning = "the host's own settings have changed, and take effect only at a restart";
            self.host.events.emit(EventKind::warning(warning));
        }
        let mut running = self.host.registry.all();
        let in_use = running.iter().filter_map(|one| Some(one.plugin.as_ref()?.source.read().clone()));
        watcher.follow(loops.iter().map(|one| one.source.clone()).chain(in_use).collect()).await;

        let names: HashSet<_> = loops.iter().map(|one| &one.settings.name).collect();
        running.retain(|one| causes.covers(&one.name) && !names.contains(&one.name) && !one.running.view().is_removed);
        let mut differences =
            Differences { host_lanes, file_changed: !running.is_empty(), removed: running, ..Differences::default() };
        for config in loops.into_iter().filter(|one| causes.covers(&one.settings.name)) {
            let existing = self.host.registry.get(&config.settings.name);
            let is_edited = existing.as_ref().is_none_or(|existing| !runs_as_written(existing, &config));
            let is_asked_for = causes.is_asked_for(&config.settings.name);
            differences.file_changed |= is_edited;
            if is_edited || is_asked_for || causes.changed.contains(&config.source) {
                let running = existing.as_ref().and_then(|existing| existing.current_plugin());
                let barred = existing.as_ref().filter(|_| !is_asked_for).and_then(|one| one.running.view().barred);
                differences.requests.push(LoopRequest { running, barred, ..LoopRequest::new(config) });
                differences.existing.push(existing);
            }
        }
        Ok(differences)
    }

    /// Nothing changes until everything is loaded, so this future may be dropped.
    async fn apply(&self, differences: Differences, compilations: &mut Compilations) -> Result<String, String> {
        let Differences { requests, existing, removed, host_lanes, file_changed } = differences;
        let priority = if matches!(self.config_source.purpose, Purpose::Develop { .. }) {
            LoadPriority::Normal
        } else {
            LoadPriority::Unhurried
        };
        let prepared = self.host.preparer.prepare(requests, host_lanes, priority, compilations).await;
        let (mut ready, mut rejection) = (Vec::new(), None);
        for (existing, prepared) in existing.into_iter().zip(prepared) {
            let why = prepared.as_ref().err().map(|error| self.reject(existing.as_deref(), error));
            if let Some(existing) = existing.as_ref().filter(|_| !file_changed || why.is_none()) {
                existing.notices.set_rejection(why.as_deref());
            }
            rejection = rejection.or(why);
            ready.extend(prepared.map(|prepared| (existing, prepared)));
        }
        // An edit of the file is applied whole or not at all. Plugins alone are independent of each other.
        if let Some(why) = rejection.clone().filter(|_| file_changed) {
            return Err(self.reject_whole(why));
        }

        let (mut added, mut changed) = (0, 0);
        for (existing, prepared) in ready {
            if let (Some(existing), Purpose::Develop { .. }) = (&existing, self.config_source.purpose) {
                existing.running.command(Command::Remove);
            }
            match existing {
                Some(existing) if existing.running.view().is_removed => {
                    self.host.deploy(&existing, prepared);
                    added += 1;
                }
                Some(existing) => changed += usize::from(self.host.deploy(&existing, prepared)),
                None => {
                    self.start(prepared).map_err(|error| self.reject_whole(self.reject(None, error)))?;
                    added += 1;
                }
            }
        }
        removed.iter().for_each(|one| one.running.command(Command::Remove));
        let summary = match (added, changed, removed.len()) {
            (0, 0, 0) => "nothing has changed".into(),
            (added, changed, removed) => format!("{added} added, {changed} changed, {removed} removed"),
        };
        rejection.map_or(Ok(summary), Err)
    }

    /// The file is not what runs, until a later reload of it goes through.
    fn reject_whole(&self, why: String) -> String {
        self.host.notices.set_rejection(Some(&why));
        why
    }

    fn reject(&self, registered: Option<&RegisteredLoop>, why: impl Display) -> String {
        let only = self.host.registry.only();
        // With a single loop, whatever went wrong concerns that loop.
        let registered = registered.or(only.as_deref());
        let message = why.to_string().replace('\n', "; ");
        let digest = registered.and_then(RegisteredLoop::current_plugin).map(|plugin| plugin.code.digest.clone());
        let events = registered.map_or(&self.host.events, |one| one.running.events());
        events.emit(EventKind::ReloadRejected { digest: digest.unwrap_or_default(), message: message.clone() });
        message
    }
}

fn runs_as_written(registered: &RegisteredLoop, config: &LoopConfig) -> bool {
    let is_the_same = registered.plugin.as_ref().is_some_and(|plugin| {
        *plugin.source.read() == config.source && *plugin.driver.handler().grants.settings == config.settings
    });
    is_the_same && !registered.running.view().is_removed
}
