//! The life of `wasm-iterate run`: load, run, drain, exit.
//!
//! The calling thread runs no guest, so signals, lease renewals and probes never wait for one.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::bail;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::prepare::{Others, Prepared, Wanted};
use super::reload::Reloader;
use super::signals::{self, StopSignals};
use super::staff::Staff;
use super::watch::Watcher;
use super::{Host, machine};
use crate::admin::{Board, Roster, Server};
use crate::clock::Moment;
use crate::config::{Config, LoopConfig};
use crate::event::{Emitter, EventKind};
use crate::observe::{Feed, Liveness, Log, systemd};
use crate::supervisor::Ending;
use crate::text::Exact;

/// Once a drain's time is up, how long stopped iterations get to cancel their queries and finish a commit.
const CLEAN_UP: Duration = Duration::from_millis(1500);
/// And how long the last records, heartbeats and fleet messages get.
const LAST_WORDS: Duration = Duration::from_millis(250);

/// What to run, in a form that can be read again for a reload.
pub struct Plan {
    pub read: Box<dyn Fn() -> anyhow::Result<Config> + Send + Sync>,
    /// The TOML file, if there is one.
    pub file: Option<PathBuf>,
}

/// Exit statuses, each outranking those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Success,
    CutOff,
    Failure,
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
        census = is_over => census.ok().and_then(|census| census.gave_up.clone()).filter(|_| staff.roster.all().len() > 1).map(|name| format!("{name} gave up")),
        () = reloads => None,
    };
    Ok(drain(host, &board, &mut signals, cause).await)
}

impl Host {
    /// Prepares the loops of a start, and reports every problem at once.
    pub(crate) async fn prepare_all(&self, loops: Vec<LoopConfig>) -> anyhow::Result<Vec<Prepared>> {
        let (mut loader, lanes) = (self.loader.clone(), machine::lanes(&loops));
        loader.show_progress = true;
        let results = self
            .prepare(&loader, loops.into_iter().map(Wanted::new).collect(), &Others { lanes, ..Others::default() })
            .await;
        let problems: std::collections::BTreeSet<_> = results
            .iter()
            .filter_map(|result| Some(format!("{:#}", result.as_ref().err()?).replace('\n', " ")))
            .collect();
        if !problems.is_empty() {
            bail!(Vec::from_iter(problems).join("\n"));
        }
        results.into_iter().collect()
    }
}

/// Stops everything under one timeout. Without a `cause`, the loops have ended by themselves.
async fn drain(host: &Host, board: &Board, signals: &mut StopSignals, cause: Option<String>) -> Exit {
    let timeout = host.settings().graceful_shutdown_timeout;
    let (mut cutoff, loops) = (Moment::now().limited_by(timeout), board.roster.all());
    board.draining.cancel();
    systemd::stopping();
    let is_drain = cause.is_some();
    if let Some(cause) = cause {
        let limit = if timeout.is_zero() { "as long as they need".into() } else { Exact(timeout).to_string() };
        host.events.emit(EventKind::Draining {
            message: format!("{cause}; running iterations get {limit} to finish, or until a second signal"),
        });
    }

    let mut exit = Exit::Success;
    for entry in &loops {
        entry.running.drain(cutoff);
    }
    for entry in &loops {
        let ending = loop {
            tokio::select! {
                biased;
                ending = entry.running.ended() => break ending,
                () = (cutoff + CLEAN_UP).reached() => break Ending::CutOff,
                () = signals.second() => {
                    cutoff = cutoff.min(Moment::now());
                    loops.iter().for_each(|entry| entry.running.drain(cutoff));
                }
            }
        };
        exit = exit.max(match ending {
            _ if entry.running.has_given_up() => Exit::Failure,
            Ending::GaveUp(_) | Ending::LastFailed(_) => Exit::Failure,
            Ending::CutOff => Exit::CutOff,
            Ending::Finished | Ending::Stopped => Exit::Success,
        });
    }

    board.loops_ended.cancel();
    let mut in_time = async |task: std::pin::Pin<&mut dyn Future<Output = ()>>, limited: bool| {
        let end = if limited { cutoff.max(Moment::now() + LAST_WORDS) } else { Moment::NEVER };
        tokio::select! {
            () = task => return true,
            () = end.reached() => {}
            () = signals.second() => cutoff = Moment::ZERO,
        }
        false
    };
    if !in_time(std::pin::pin!(host.background.shut_down()), true).await && !board.connections.is_empty() {
        host.events.emit(EventKind::warning("the drain cut off an HTTP request"));
        exit = exit.max(Exit::CutOff);
    }
    // Where nobody has asked the host to stop, a slow reader may take its time over the last records.
    in_time(std::pin::pin!(board.log.flush()), is_drain).await;
    exit
}
