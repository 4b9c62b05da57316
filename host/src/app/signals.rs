//! The signals that a host obeys.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    received: u32,
}

/// Installs the handlers, and gives SIGHUP apart. This comes first, as PID 1 ignores a signal that it has no handler for.
pub fn listen() -> std::io::Result<(StopSignals, Signal)> {
    // A write past `ulimit -f` should be an error to report, and not the end of the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let stop = StopSignals {
        terminate: signal(SignalKind::terminate())?,
        interrupt: signal(SignalKind::interrupt())?,
        received: 0,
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
        self.received += 1;
        name
    }

    /// The next one that is not the first. A drain that began for another reason gives the first its due time.
    pub async fn second(&mut self) {
        self.next().await;
        if self.received < 2 {
            self.next().await;
        }
    }
}
