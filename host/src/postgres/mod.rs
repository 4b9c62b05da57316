//! Pooled Postgres connections, for plugins' queries and for shared state.
//!
//! `tokio-postgres` logs in, and statements then go through its `postgres-protocol` codec directly.
//! Its own client will not do for SQL that a plugin wrote: it hides the transaction status, buffers a
//! row of any size, and looks up user-defined types with named statements, which PgBouncer cannot route.

mod connect;
mod connection;
mod pool;
mod target;
mod verify;

#[cfg(fuzzing)]
pub use connection::Column;
pub use connection::{Connection, Param, Reply, Statement};
pub use pool::{Pool, Pooled};
pub use target::Target;

/// Why a statement did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{} (SQLSTATE {})", .0.message, .0.code)]
    Server(Box<ServerError>),
    /// The server cannot be reached, or the connection broke.
    #[error("{0}")]
    Unavailable(String),
    #[error("the result is larger than 32MiB; add a LIMIT, or select less")]
    TooLarge,
    /// The statement cannot be sent or is not supported.
    #[error("{0}")]
    Invalid(String),
}

#[derive(Clone, Debug, Default)]
pub struct ServerError {
    pub code: String,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub constraint: Option<String>,
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable(format!("the connection to Postgres broke: {error}"))
    }
}

/// The `application_name` of a loop's connections, which Postgres would cut to 63 bytes of ASCII.
pub fn application_name(loop_name: &str) -> String {
    let name = format!("wasm-iterate/{loop_name}");
    if name.len() <= 63 && name.is_ascii() {
        return name;
    }
    let start: String = name.chars().filter(char::is_ascii).take(54).collect();
    format!("{start}~{}", hex::encode(&crate::digest::sha256(&[name.as_bytes()])[..4]))
}
