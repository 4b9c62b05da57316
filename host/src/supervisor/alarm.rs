//! The timer of an iteration's deadline.

use std::pin::Pin;
use std::time::Duration;

use tokio::time::{Instant, Sleep};

use crate::clock::Moment;

/// How late Tokio's timers can be: they round up to a millisecond, and then wait in whole ones.
const TOKIO_LATENESS: Duration = Duration::from_millis(3);

/// It stays set between uses. Moving it later is far cheaper than setting a new one, which may have to wake the thread
/// that waits for timers.
#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Completes at this moment if that is near, and otherwise some time before it.
    pub async fn ring_by(&mut self, moment: Moment) {
        let left = moment.since(Moment::now());
        if left > TOKIO_LATENESS {
            return self.sleep((left - TOKIO_LATENESS).min(Duration::from_hours(1))).await;
        }
        // Tokio's timer is the one that follows a paused clock.
        tokio::select! {
            biased;
            () = self.sleep(left) => {}
            () = sleep_precisely(left) => {}
        }
    }

    async fn sleep(&mut self, length: Duration) {
        let time = Instant::now() + length;
        let sleep = self.0.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(time)));
        sleep.as_mut().reset(time);
        sleep.await;
    }
}

#[cfg(target_os = "linux")]
async fn sleep_precisely(length: Duration) {
    let _tokio_rings_without_it = crate::precise_timer::start_thread();
    let (ring, rung) = tokio::sync::oneshot::channel::<()>();
    let _timer = crate::precise_timer::PreciseTimer::after(length, || drop(ring));
    let _closed = rung.await;
}

#[cfg(not(target_os = "linux"))]
async fn sleep_precisely(_: Duration) {
    std::future::pending().await
}
