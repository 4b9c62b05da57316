//! A supervisor for service loops that must never get stuck.
//!
//! A [`Host`] makes a [`Loop`] from a handler and its [`LoopSettings`]. The handler is a WebAssembly
//! [plugin](Host::plugin), which can be stopped wherever it hangs, or a [native](Host::native) async
//! closure, which can be stopped only at an `.await`.
//!
//! ```
//! use std::time::Duration;
//! use wasm_iterate::{Ending, EventKind, Host, HostSettings, LoopSettings, Next};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let host = Host::new(HostSettings::default())?;
//! let settings = LoopSettings::new("reaper").wait_time(Duration::from_secs(5)).watchdog(Duration::from_secs(30));
//! let reaper = host.native(settings, |iteration| async move {
//!     let mut entries = tokio::fs::read_dir(".").await?;
//!     while entries.next_entry().await?.is_some() {
//!         iteration.touch_watchdog();
//!     }
//!     Ok(Next::Wait)
//! })?;
//!
//! let mut events = reaper.subscribe();
//! let running = reaper.start();
//! while let Some(event) = events.next().await {
//!     if let EventKind::IterationSuccess { duration } = event.kind {
//!         println!("took {duration:?}");
//!         break;
//!     }
//! }
//! assert_eq!(running.stop().await, Ending::Stopped);
//! host.shutdown().await;
//! # Ok(()) }
//! ```

mod admin;
mod app;
mod background;
mod capability;
#[doc(hidden)]
pub mod cli;
mod clock;
mod config;
mod digest;
mod event;
mod fleet;
#[cfg(fuzzing)]
mod fuzz;
mod observe;
mod outcome;
mod plugin;
mod policy;
mod postgres;
mod state;
mod supervisor;
#[cfg(test)]
mod testing;
mod text;
mod tls;

pub use jiff::tz::TimeZone;

pub use crate::app::Host;
pub use crate::config::{
    DirGrant, Endpoint, HostSettings, Instance, LogFormat, LoopSettings, OnGiveUp, Origin, Secret, Share, Size,
    TrustedKey, Urgency,
};
pub use crate::event::{Event, EventKind, Level, Started};
pub use crate::fleet::{DatabaseLoad, QueryTimer};
pub use crate::outcome::{Failure, Next, Outcome, Reason};
pub use crate::policy::schedule::Schedule;
pub use crate::supervisor::{Ending, Events, Iteration, Loop, Running};
