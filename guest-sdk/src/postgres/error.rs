//! Why a statement or a conversion failed.

use std::fmt;

use super::ServerError;
use crate::bindings::wasm_iterate::postgres::client as wit;

/// Why a statement, or the reading of a row, failed.
#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// The server refused the statement.
    Server(Box<ServerError>),
    /// The loop has no `postgres` setting.
    Denied,
    /// The server cannot be reached, or the connection broke. The statement may still have taken effect.
    Unavailable(String),
    /// The result is past the host's cap. The statement may still have taken effect.
    TooLarge(String),
    /// Any other cause, such as a missing column.
    Other(String),
}

impl Error {
    /// The server's code for the error, such as `23505` for a unique violation.
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Self::Server(error) => Some(&error.sqlstate),
            _ => None,
        }
    }
}

impl From<wit::Error> for Error {
    fn from(error: wit::Error) -> Self {
        match error {
            wit::Error::Server(error) => Self::Server(Box::new(error)),
            wit::Error::Denied => Self::Denied,
            wit::Error::Unavailable(why) => Self::Unavailable(why),
            wit::Error::TooLarge(why) => Self::TooLarge(why),
            wit::Error::Other(why) => Self::Other(why),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(error) => write!(f, "{} (SQLSTATE {})", error.message, error.sqlstate),
            Self::Denied => f.write_str("Postgres is not granted; run with --postgres URL"),
            Self::Unavailable(why) | Self::TooLarge(why) | Self::Other(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Error {}
