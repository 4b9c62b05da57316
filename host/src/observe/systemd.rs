//! The `sd_notify` protocol. Outside systemd all of this does nothing.

use std::sync::Arc;

use sd_notify::NotifyState;

use super::Liveness;
use crate::clock::Moment;

pub fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn status(status: &str) {
    notify(&[NotifyState::Status(status)]);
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

fn notify(states: &[NotifyState<'_>]) {
    let _nothing_to_be_done = sd_notify::notify(states);
}
