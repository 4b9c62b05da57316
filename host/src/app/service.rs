//! The life of `wasm-iterate run`: load, run, drain, exit.
//!
//! The calling thread runs no guest and waits on no file, so signals, lease renewals and probes are never held up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::Handle;
use tokio::sync::watch;

use super::config_source::{ConfigSource, Purpose};
use super::drain::{Exit, drain};
use super::reload::Reloader;
use super::reload_causes::ReloadSources;
use super::watch::Watcher;
use super::{Host, signals};
use crate::admin::{AdminState, ReloadChannel, Server};
use crate::config::Config;
use crate::event::{Emitter, RunOutcome};
use crate::lifecycle::Command;
use crate::observe::{Feed, Liveness, Log, systemd};
use crate::registry::LoopRegistry;
use crate::traces;

pub async fn run(
    config_source: ConfigSource,
    lanes: Handle,
    (reloads, requests): ReloadChannel,
) -> anyhow::Result<Exit> {
    let (mut signals, hangups) = signals::listen()?;
    let is_once = config_source.purpose == Purpose::OneRun;
    let not_run = if is_once { Exit::Failure } else { Exit::Success };
    let (Config { host: settings, loops }, host_lanes) = tokio::select! {
        config = config_source.read() => config?,
        _ = signals.next() => return Ok(not_run),
    };

    let (log, feed) = (Log::start(settings.log_format, settings.log_level)?, Feed::new());
    let mut events = Emitter::default().with_sink(log.clone());
    let mut server = None;
    if let Some(address) = settings.listen {
        server = Some(Server::bind(address, settings.data_path()).await?);
        events = events.with_sink(feed.clone());
    }
    let mut host = Host::for_command(settings, events, lanes.clone())?;
    host.preparer.loader.compiles_quickly = config_source.purpose == Purpose::Develop { compiles_quickly: true };
    host.preparer.tracer = traces::start_from_env(&host.events, &host.context.background);
    let (registry, background) = (host.registry.clone(), &host.context.background);
    let liveness =
        Liveness::new(lanes, move |margin| registry.all().iter().any(|one| one.running.is_overdue_by(margin)));
    let admin = Arc::new(AdminState {
        registry: host.registry.clone(),
        settings: host.context.settings.clone(),
        notices: host.notices.clone(),
        ready: false.into(),
        draining: Default::default(),
        loops_ended: Default::default(),
        connections: Default::default(),
        fleet: host.context.fleet.clone(),
        journal: host.preparer.journal.clone(),
        liveness,
        log,
        feed,
        reloads,
    });
    server.map(|server| server.start(&admin, &host.events, background)).transpose()?;
    background.spawn(systemd::feed_watchdog(admin.liveness.clone()));

    let start = async {
        let watcher = Watcher::new(host.settings(), config_source.file.clone(), &loops).await;
        let prepared = host.preparer.prepare_all(loops, host_lanes).await?;
        let _listening = host.wake_sources.prepare(prepared.iter().map(|one| &*one.plugin.grants)).await;
        let remembered =
            prepared.iter().filter(|one| one.memory.paused).map(|one| one.plugin.grants.settings.name.clone());
        let reloader = Reloader { host: &host, config_source, pauses: admin.fleet.pauses(remembered.collect()).await };
        for prepared in prepared {
            reloader.start(prepared)?;
            // Leases are renewed, and probes answered, on this thread.
            tokio::task::consume_budget().await;
        }
        anyhow::Ok((reloader, watcher))
    };
    let started = tokio::select! {
        biased;
        signal = signals.next() => return Ok(drain(&host, &admin, &mut signals, Some(format!("got {signal}"))).await.max(not_run)),
        started = start => started,
    };
    let (reloader, watcher) = match started {
        Ok(started) => started,
        Err(error) => {
            drain(&host, &admin, &mut signals, None).await;
            return Err(error);
        }
    };
    admin.ready.store(true, Relaxed);
    systemd::ready(host.registry.activity().borrow().active);
    background.spawn(follow_pauses(reloader.pauses.clone(), host.registry.clone()));

    let cause = tokio::select! {
        signal = signals.next() => Some(format!("got {signal}")),
        cause = until_loops_are_over(&host) => cause,
        () = reloader.serve(ReloadSources { hangups, requests, watcher }), if !is_once => None,
    };
    let exit = drain(&host, &admin, &mut signals, cause).await;
    let runs = host.registry.only().filter(|_| is_once).and_then(|only| only.running.view().runs);
    Ok(runs
        .map_or(exit, |runs| if runs.ended[RunOutcome::Success as usize] > 0 { Exit::Success } else { Exit::Failure }))
}

/// Gives the cause for draining the other loops, if there are any.
async fn until_loops_are_over(host: &Host) -> Option<String> {
    let mut changes = host.registry.activity();
    loop {
        let activity = changes.borrow_and_update().clone();
        if let Some(name) = activity.exit_wanted_by {
            return host.registry.only().is_none().then(|| format!("{name} gave up"));
        }
        if activity.active == 0 && !host.settings().keep_running {
            return None;
        }
        systemd::status(activity.active);
        changes.changed().await.ok()?;
    }
}

async fn follow_pauses(mut pauses: watch::Receiver<BTreeSet<String>>, registry: Arc<LoopRegistry>) {
    while pauses.changed().await.is_ok() {
        let paused = pauses.borrow_and_update().clone();
        registry.all().iter().for_each(|one| one.running.command(Command::SetPaused(paused.contains(&one.name))));
    }
}
