//! Why a statement did not succeed.

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorResponseBody;

use crate::text::shorten;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{} (SQLSTATE {})", .0.message, .0.code)]
    Server(Box<ServerError>),
    /// There is no connection, or it broke.
    #[error("{why}")]
    Unavailable { why: String, is_outage: bool },
    #[error("{0}")]
    TooLarge(String),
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
    pub is_outage: bool,
}

impl ServerError {
    pub(super) fn parse(body: &ErrorResponseBody) -> std::io::Result<Box<Self>> {
        let mut error = Box::<Self>::default();
        let mut fields = body.fields();
        while let Some(field) = fields.next()? {
            let value = shorten(String::from_utf8_lossy(field.value_bytes()).into_owned());
            match field.type_() {
                b'C' => error.code = value,
                b'M' => error.message = value,
                b'D' => error.detail = Some(value),
                b'H' => error.hint = Some(value),
                b'n' => error.constraint = Some(value),
                _ => {}
            }
        }
        Ok(error)
    }
}

impl Error {
    pub fn result_too_large() -> Self {
        Self::TooLarge("the result is larger than 32MiB; add a LIMIT, or select less".into())
    }

    pub fn is_missing_table(&self) -> bool {
        self.code() == Some("42P01")
    }

    /// The SQLSTATE, if the server gave one.
    pub fn code(&self) -> Option<&str> {
        if let Self::Server(error) = self { Some(&error.code) } else { None }
    }

    /// What to tell the operator, if the database is to blame and the loop is not.
    pub fn outage(&self) -> Option<String> {
        match self {
            Self::Unavailable { why, is_outage: true } => Some(why.clone()),
            Self::Server(error) if error.is_outage => Some(format!("Postgres takes no writes: {self}")),
            _ => None,
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Unavailable { why: format!("the connection to Postgres broke: {error}"), is_outage: true }
    }
}
