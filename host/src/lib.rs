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
//! # #[tokio::main] async fn main() -> Result<(), wasm_iterate::Error> {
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
//!
//! | feature | adds |
//! |---|---|
//! | `plugins` | WebAssembly handlers, with their capabilities and state |
//! | `redis` | a fleet on Redis |
//! | `cli`, the default | both of those, and the `wasm-iterate` command |

// What only the command uses is not worth a condition on each item.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]
#![warn(missing_debug_implementations)]

#[cfg(feature = "cli")]
mod admin;
mod app;
mod background;
mod binary;
#[cfg(feature = "plugins")]
mod capability;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod clock;
mod config;
mod digest;
mod error;
mod event;
mod fleet;
#[cfg(fuzzing)]
mod fuzz;
#[cfg(feature = "cli")]
mod health;
#[cfg(feature = "plugins")]
mod journal;
mod lifecycle;
mod notified;
mod observe;
mod outcome;
#[cfg(feature = "cli")]
mod playback;
#[cfg(feature = "plugins")]
mod plugin;
mod policy;
#[cfg(feature = "plugins")]
mod postgres;
#[cfg(target_os = "linux")]
mod precise_timer;
#[cfg(feature = "cli")]
mod project;
#[cfg(feature = "plugins")]
mod recording;
mod registry;
#[cfg(feature = "plugins")]
mod scenario;
#[cfg(feature = "plugins")]
mod script;
#[cfg(feature = "plugins")]
mod sqlite;
#[cfg(feature = "plugins")]
mod state;
mod supervisor;
#[cfg(test)]
mod testing;
mod text;
#[cfg(feature = "plugins")]
mod threads;
mod tls;
#[cfg(feature = "plugins")]
mod traces;
#[cfg(feature = "plugins")]
mod wake;

pub use jiff::Timestamp;
pub use jiff::tz::TimeZone;

pub use crate::app::Host;
pub use crate::config::{
    DirGrant, Endpoint, HostSettings, HttpHeaders, Instance, LogFormat, LoopSettings, OnGiveUp, Origin, Secret, Share,
    Size, TrustedKey, Urgency, WakeSource,
};
pub use crate::error::Error;
pub use crate::event::{Event, EventKind, Level, RunCause, RunOutcome, Started, TraceId};
pub use crate::fleet::{DatabaseLoad, Hold, QueryTimer, Throttle};
pub use crate::lifecycle::{Ending, PastFailure};
pub use crate::outcome::{Failure, Next, Outcome, Reason};
pub use crate::policy::catch_up::CatchUp;
pub use crate::policy::rate::Rate;
pub use crate::policy::schedule::Schedule;
pub use crate::supervisor::{CurrentIteration, Events, Iteration, Loop, LoopState, Running, Status, WaitingFor};
