//! WebAssembly: fetching, compiling and running a plugin as a loop's handler.

mod artifact;
mod cache;
mod code;
pub mod compiler;
mod demand;
mod diagnose;
mod engine;
mod frames;
mod handler;
mod instance;
mod loader;
pub mod oci;
mod program;
mod record;
mod ticker;
mod traced;

pub use self::demand::{Demand, HostLanes};
pub use code::Code;
pub use handler::{KeptInstance, Plugin};
pub use instance::CallContext;
pub use loader::{LoadPriority, Loader};
pub use program::Kind;
