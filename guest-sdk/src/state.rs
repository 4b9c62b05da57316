//! Durable state, private to the loop and shared by its lanes.
//!
//! Writes take effect together when the iteration succeeds or calls [`checkpoint`]. If another lane
//! or host has meanwhile changed a key that it read, the iteration fails and is run again.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bindings::wasm_iterate::plugin::state as wit;
use crate::sys::state;

/// Reads a key, seeing this iteration's own pending writes.
pub fn get(key: &str) -> Result<Option<Vec<u8>>, Error> {
    Ok(state::get(key)?)
}

/// Reads a key that holds JSON.
pub fn get_json<T: DeserializeOwned>(key: &str) -> Result<Option<T>, Error> {
    let decode = |bytes: Vec<u8>| {
        serde_json::from_slice(&bytes)
            .map_err(|error| Error::Other(format!("the state key {key:?} does not hold the expected JSON: {error}")))
    };
    get(key)?.map(decode).transpose()
}

/// Lists up to `limit` keys that start with `prefix` and sort after `after`, in order.
pub fn keys(prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<String>, Error> {
    Ok(state::keys(prefix, after, limit)?)
}

/// Stages a write.
pub fn set(key: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
    Ok(state::set(key, value.as_ref())?)
}

/// Stages a write of JSON.
pub fn set_json(key: &str, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
    set(key, serde_json::to_vec(value).map_err(|error| Error::Other(error.to_string()))?)
}

/// Stages a removal.
pub fn delete(key: &str) -> Result<(), Error> {
    Ok(state::delete(key)?)
}

/// Commits the pending writes now, and touches the watchdog.
pub fn checkpoint() -> Result<(), Error> {
    Ok(state::checkpoint()?)
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// A key, a value or the pending writes exceed a limit.
    TooLarge(String),
    /// Another lane or host changed a key that this iteration read.
    Conflict,
    /// The store cannot be reached or written. A commit may still have happened.
    Unavailable(String),
    /// Any other cause, such as a missing setting or bad JSON.
    Other(String),
}

impl From<wit::Error> for Error {
    fn from(error: wit::Error) -> Self {
        match error {
            wit::Error::TooLarge(why) => Self::TooLarge(why),
            wit::Error::Conflict => Self::Conflict,
            wit::Error::Unavailable(why) => Self::Unavailable(why),
            wit::Error::Other(why) => Self::Other(why),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflict => f.write_str("another lane or host changed state that this iteration read"),
            Self::TooLarge(why) | Self::Unavailable(why) | Self::Other(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Error {}
