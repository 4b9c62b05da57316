//! Wiring: a host and its loops, reloads, the drain and the exit status.

#[cfg(feature = "cli")]
pub mod config_source;
#[cfg(feature = "cli")]
mod drain;
mod host;
#[cfg(feature = "cli")]
pub mod kernel_limits;
#[cfg(feature = "plugins")]
mod plugin_loops;
#[cfg(feature = "plugins")]
pub mod prepare;
#[cfg(feature = "cli")]
mod reload;
#[cfg(feature = "cli")]
mod reload_causes;
#[cfg(feature = "plugins")]
mod sampler;
#[cfg(feature = "cli")]
pub mod service;
#[cfg(feature = "cli")]
mod signals;
#[cfg(feature = "cli")]
mod watch;

#[cfg(feature = "cli")]
pub use drain::Exit;
pub use host::Host;
