//! The signals that a host obeys.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

/// Installs the handlers, and gives SIGHUP apart. This comes first, as PID 1 ignores a signal that it has no handler for.
pub fn listen() -> std::io::Result<(StopSignals, Signal)> {
    // A write past `ulimit -f` should be an error to report, and not the end of the process.
    drop(signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?);
    let stop = StopSignals { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? };
    Ok((stop, signal(SignalKind::hangup())?))
}

impl StopSignals {
    /// The name of the next one.
    pub async fn next(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }
}
