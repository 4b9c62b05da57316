//! The life of `wasm-iterate run`: load, run, drain, exit.
//!
//! The calling thread runs no guest, so signals, lease renewals and probes never wait for one.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::drain::{Exit, drain};
use super::reload::Reloader;
use super::signals;
use super::staff::Staff;
use super::watch::Watcher;
use super::{Host, machine};
use crate::admin::{Board, Roster, Server};
use crate::config::Config;
use crate::event::Emitter;
use crate::observe::{Feed, Liveness, Log, systemd};

/// What to run, in a form that can be read again for a reload.
pub struct Plan {
    pub read: Box<dyn Fn() -> anyhow::Result<Config> + Send + Sync>,
    /// The TOML file, if there is one.
    pub file: Option<PathBuf>,
}

pub async fn run(plan: Plan, lanes: Handle) -> anyhow::Result<Exit> {
    let (mut signals, hangups) = signals::listen()?;
    let Config { host: settings, loops } = (plan.read)()?;
    machine::check(&loops)?;
    let watcher = Watcher::new(&settings, plan.file.clone(), &loops);

    let (log, feed) = (Log::start(settings.log_format, settings.log_level)?, Feed::new());
    let mut events = Emitter::default().with_sink(log.clone());
    let mut server = None;
    if let Some(address) = settings.listen {
        server = Some(Server::bind(address, settings.data_path()).await?);
        events = events.with_sink(feed.clone());
    }
    let host = Host::assemble(settings, events, lanes.clone())?;
    let (roster, (reloads, requests)) = (Arc::<Roster>::default(), mpsc::channel(16));
    let watched = roster.clone();
    let board = Arc::new(Board {
        roster: roster.clone(),
        ready: false.into(),
        draining: CancellationToken::new(),
        loops_ended: CancellationToken::new(),
        connections: TaskTracker::new(),
        fleet: host.surroundings.fleet.clone(),
        liveness: Liveness::new(lanes, move |margin| {
            watched.all().iter().any(|entry| entry.running.is_overdue_by(margin))
        }),
        log,
        feed,
        reloads: reloads.clone(),
    });
    server.map(|server| server.start(&board, &host.events, &host.background)).transpose()?;
    host.background.service(systemd::feed_watchdog(board.liveness.clone()));

    let loaded = tokio::select! {
        loaded = async { tokio::join!(host.prepare_all(loops), board.fleet.pauses()) } => loaded,
        signal = signals.next() => return Ok(drain(&host, &board, &mut signals, Some(format!("got {signal}"))).await),
    };
    let (prepared, pauses) = match loaded {
        (Ok(prepared), pauses) => (prepared, pauses),
        (Err(error), _) => {
            drain(&host, &board, &mut signals, None).await;
            return Err(error);
        }
    };

    let staff = Arc::new(Staff { host, roster, pauses, census: watch::Sender::default() });
    let host = &staff.host;
    prepared.into_iter().for_each(|prepared| staff.start(prepared));
    board.ready.store(true, Relaxed);
    systemd::ready(&staff.summary());
    host.background.service(staff.clone().follow_pauses());
    let reloads =
        Reloader { staff: staff.clone(), plan: Arc::new(plan), later: reloads }.serve(hangups, requests, watcher);

    let mut census = staff.census.subscribe();
    let is_over =
        census.wait_for(|census| census.gave_up.is_some() || (census.active == 0 && !host.settings().keep_running));
    let cause = tokio::select! {
        signal = signals.next() => Some(format!("got {signal}")),
        census = is_over => {
            let gave_up = census.ok().and_then(|census| census.gave_up.clone());
            gave_up.filter(|_| staff.roster.all().len() > 1).map(|name| format!("{name} gave up"))
        }
        () = reloads => None,
    };
    Ok(drain(host, &board, &mut signals, cause).await)
}
