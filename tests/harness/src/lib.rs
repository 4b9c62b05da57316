//! Guests, real servers on free loopback ports, and a driver of the real executable.
//!
//! Everything waits on events. [`PATIENCE`] only turns a hang into a failure.
#![allow(missing_docs, reason = "unpublished, and read beside its uses")]

mod certificates;
mod guests;
mod host;
mod postgres;
mod process;
mod redis;
mod scene;
mod web;
mod wire;

use std::time::Duration;

pub use rustix::process::Signal;

pub use crate::certificates::Authority;
pub use crate::guests::{guest, repository};
pub use crate::host::{Host, Log, Record, peak};
pub use crate::postgres::{PgBouncer, Postgres, Sql};
pub use crate::process::{Process, free_port, output};
pub use crate::redis::Redis;
pub use crate::scene::{Invocation, Scene};
pub use crate::web::{Hit, Web};
pub use crate::wire::Wire;

pub const PATIENCE: Duration = Duration::from_secs(60);

/// Seconds since 1970, as [`Record::time`] gives them.
pub fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// Asks until `check` gives something, for a condition that sends no event.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = std::time::Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Lets `reqwest` build TLS clients.
pub fn install_tls_provider() {
    let _already_installed = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// A number from `/proc/PID/status`, such as `VmRSS` in KiB.
pub fn gauge(process: u32, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}
