//! Pooled Postgres connections, for plugins' queries and for shared state.
//!
//! `tokio-postgres` logs in, and statements then go through its `postgres-protocol` codec directly.
//! Its own client will not do for SQL that a plugin wrote: it hides the transaction status, buffers a
//! row of any size, and looks up user-defined types with named statements, which PgBouncer cannot route.

mod allowance;
mod connect;
mod connection;
mod error;
mod outage;
mod pool;
mod target;
mod verify;

pub use allowance::{Allowance, HeldBytes};
#[cfg(fuzzing)]
pub use connection::Column;
pub use connection::{CELL_OVERHEAD, Connection, MAX_RESULT_BYTES, Param, Reply, Statement};
pub use error::{Error, ServerError};
pub use pool::{Pool, Pooled};
pub use target::Target;

/// The `application_name` of a loop's connections, which Postgres would cut to 63 bytes of ASCII.
pub fn application_name(loop_name: &str) -> String {
    let name = format!("wasm-iterate/{loop_name}");
    if name.len() <= 63 && name.is_ascii() {
        return name;
    }
    let start: String = name.chars().filter(char::is_ascii).take(54).collect();
    format!("{start}~{}", hex::encode(&crate::digest::sha256(&[name.as_bytes()])[..4]))
}
