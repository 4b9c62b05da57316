//! Wiring: a host and its loops, reloads, the drain and the exit status.

mod drain;
mod host;
mod machine;
mod prepare;
mod reload;
mod sampler;
mod service;
mod signals;
mod staff;
mod watch;

pub use drain::Exit;
pub use host::Host;
pub use machine::check as check_machine;
pub use prepare::Prepared;
pub use service::{Plan, run};
