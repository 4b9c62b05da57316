//! Waiting for a condition whose changes a [`Notify`] tells of.

use tokio::sync::Notify;

/// Asks until `check` gives something. A change between the asking and the waiting is not missed.
pub async fn until<T>(changed: &Notify, check: impl Fn() -> Option<T>) -> T {
    loop {
        let change = changed.notified();
        if let Some(found) = check() {
            return found;
        }
        change.await;
    }
}
