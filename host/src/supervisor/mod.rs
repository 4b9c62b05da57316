//! Drives a loop's machine with real time, tasks and a [`Handler`]. It knows nothing of WebAssembly.

mod alarm;
mod context;
mod driver;
mod enforce;
mod handle;
mod handler;
mod iteration;
mod iteration_clock;
pub mod journal;
mod lane;
mod native;
mod record;
mod status;
mod subscription;
mod waits;

pub use context::HostContext;
pub use driver::Driver;
pub use handle::{Loop, Running};
pub use handler::{DEFAULT_WATCHDOG, Handler};
pub use iteration::Iteration;
pub use iteration_clock::IterationClock;
pub use native::Native;
pub use record::BUCKETS;
pub use status::{CurrentIteration, LoopState, RecentIteration, Status};
pub use subscription::Events;
pub use waits::{Subject, WaitingFor};
