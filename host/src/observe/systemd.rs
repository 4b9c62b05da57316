//! The `sd_notify` protocol. Outside systemd all of this does nothing.

use std::sync::Arc;

use sd_notify::NotifyState;

use super::Liveness;
use crate::clock::Moment;

pub fn ready(active_loops: usize) {
    notify(&[NotifyState::Ready, NotifyState::Status(&summary(active_loops))]);
}

pub fn status(active_loops: usize) {
    notify(&[NotifyState::Status(&summary(active_loops))]);
}

pub fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
}

pub fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("draining")]);
}

/// Feeds systemd's watchdog for as long as supervision works.
pub async fn feed_watchdog(liveness: Arc<Liveness>) {
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    loop {
        if liveness.check(Moment::now()).is_ok() {
            notify(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(timeout / 3).await;
    }
}

fn summary(active_loops: usize) -> String {
    format!("{active_loops} loop{} running", if active_loops == 1 { "" } else { "s" })
}

fn notify(states: &[NotifyState<'_>]) {
    let _nothing_to_be_done = sd_notify::notify(states);
}
