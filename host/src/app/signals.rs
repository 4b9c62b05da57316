//! The signals that a host obeys.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::clock::Moment;

/// `timeout` and some init systems signal both the process and its group, which is one request.
const SAME_REQUEST: Duration = Duration::from_millis(250);

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    first: Option<Moment>,
}

/// Installs the handlers, and gives SIGHUP apart. This comes first, as PID 1 ignores a signal that it has no handler for.
pub fn listen() -> std::io::Result<(StopSignals, Signal)> {
    // A write past `ulimit -f` should be an error to report, and not the end of the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let stop = StopSignals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
        first: None,
    };
    Ok((stop, signal(SignalKind::hangup())?))
}

impl StopSignals {
    /// The name of the next one.
    pub async fn next(&mut self) -> &'static str {
        let name = tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        };
        self.first.get_or_insert_with(Moment::now);
        name
    }

    /// The next one that repeats the request. A drain that began for another reason gives the first its due time.
    pub async fn second(&mut self) {
        loop {
            self.next().await;
            if self.first.is_some_and(|first| Moment::now() >= first + SAME_REQUEST) {
                return;
            }
        }
    }
}
