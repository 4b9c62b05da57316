//! Pooled Postgres connections, for plugins' queries and for shared state.
//!
//! They speak through the `postgres-protocol` codec. The client of `tokio-postgres` will not do for SQL that a plugin
//! wrote: it hides the transaction status, buffers a row of any size, and looks up user-defined types with named
//! statements, which PgBouncer cannot route. Nor does it read connection strings as libpq does.

mod allowance;
mod connect;
mod connection;
mod error;
mod listener;
mod literals;
mod login;
mod orphans;
mod outage;
mod pool;
mod request;
mod rows;
mod session;
mod statement;
mod tables;
mod target;
mod types;

pub use allowance::{Allowance, HeldBytes};
pub use connection::Connection;
pub use error::{Error, ServerError};
pub use listener::{ListenError, Listener};
pub use literals::{first_word, without_literals, without_strings};
pub use pool::{Pool, Pooled};
pub use request::Pipeline;
pub use rows::{Row, Rows};
pub use session::Purpose;
pub use statement::{CELL_OVERHEAD, Column, MAX_RESULT_BYTES, Param, Reply, Statement};
pub use tables::{DURABLY, create_tables};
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
