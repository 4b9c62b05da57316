//! Stopping a host, and the status that it exits with.

use std::time::Duration;

use super::Host;
use super::host::CLEAN_UP;
use super::signals::StopSignals;
use crate::admin::AdminState;
use crate::clock::Moment;
use crate::config::OnGiveUp;
use crate::event::EventKind;
use crate::lifecycle::{Command, Ending};
use crate::observe::systemd;
use crate::text::Exact;

/// Once the loops have ended, how long the last records, heartbeats and fleet messages get at least.
const MIN_FLUSH_TIME: Duration = Duration::from_millis(250);

/// Exit statuses, each outranking those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Success,
    CutOff,
    Failure,
}

/// Stops everything under one timeout. Without a `cause`, the loops have ended by themselves.
pub async fn drain(host: &Host, admin: &AdminState, signals: &mut StopSignals, cause: Option<String>) -> Exit {
    let timeout = host.settings().graceful_shutdown_timeout;
    let (mut cutoff, loops) = (Moment::now().limited_by(timeout), admin.registry.all());
    admin.draining.cancel();
    systemd::stopping();
    let is_drain = cause.is_some();
    if let Some(cause) = cause {
        let limit = if timeout.is_zero() { "as long as they need".into() } else { Exact(timeout).to_string() };
        host.events.emit(EventKind::Draining {
            message: format!("{cause}; running iterations get {limit} to finish, or until a second signal"),
        });
    }

    let mut exit = Exit::Success;
    for one in &loops {
        one.running.command(Command::Drain(cutoff));
    }
    for one in &loops {
        let ending = loop {
            tokio::select! {
                biased;
                ending = one.running.ended() => break ending,
                () = (cutoff + CLEAN_UP).reached() => break Ending::CutOff,
                () = signals.second() => {
                    cutoff = cutoff.min(Moment::now());
                    loops.iter().for_each(|one| one.running.command(Command::Drain(cutoff)));
                }
            }
        };
        exit = exit.max(match ending {
            _ if one.running.view().gave_up.is_some_and(|gave_up| gave_up.action != OnGiveUp::Restart) => Exit::Failure,
            Ending::GaveUp(_) | Ending::LastFailed(_) => Exit::Failure,
            Ending::CutOff => Exit::CutOff,
            Ending::Finished | Ending::Stopped => Exit::Success,
        });
    }

    admin.loops_ended.cancel();
    let mut in_time = async |task: std::pin::Pin<&mut dyn Future<Output = ()>>, limited: bool| {
        let end = if limited { cutoff.max(Moment::now() + MIN_FLUSH_TIME) } else { Moment::NEVER };
        tokio::select! {
            () = task => return true,
            () = end.reached() => {}
            () = signals.second() => cutoff = Moment::ZERO,
        }
        false
    };
    if !in_time(std::pin::pin!(host.context.background.shut_down()), true).await && !admin.connections.is_empty() {
        host.events.emit(EventKind::warning("the drain cut off an HTTP request"));
        exit = exit.max(Exit::CutOff);
    }
    // Where nobody has asked the host to stop, a slow reader may take its time over the last records.
    in_time(std::pin::pin!(admin.log.flush()), is_drain).await;
    exit
}
