//! The HTTP endpoints: probes, metrics, the API and the page.

mod access;
mod api;
mod board;
pub mod discovery;
mod metrics;
mod page;
mod probes;
mod server;

pub use board::{Board, Entry, ReloadRequest, Roster};
pub use server::Server;
