//! Waiting, in an async handler.

use std::fmt;
use std::time::Duration;

/// Waits without holding up the handler's other futures.
pub async fn sleep(duration: Duration) {
    crate::sys::sleep(duration).await;
}

/// Gives up on any future after `limit`. That drops it, which cancels its request or query.
pub async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Result<T, TimedOut> {
    let too_late = async {
        sleep(limit).await;
        Err(TimedOut(limit))
    };
    futures_lite::future::or(async { Ok(future.await) }, too_late).await
}

/// The error of [`timeout`], with its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOut(pub Duration);

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed out after {:?}", self.0)
    }
}

impl std::error::Error for TimedOut {}
