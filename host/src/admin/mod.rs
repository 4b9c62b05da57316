//! The HTTP endpoints: probes, metrics, the API and the page.

mod access;
mod api;
pub mod discovery;
mod follow;
mod metrics;
mod page;
mod probes;
mod response;
mod server;
mod state;
mod views;

pub use server::Server;
pub use state::{AdminState, ReloadChannel, ReloadRequest};
