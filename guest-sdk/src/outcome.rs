//! What a handler returns.

use std::error::Error;
use std::fmt;
use std::time::Duration;

/// What a handler returns. With another `T`, it suits a handler's helpers.
pub type Result<T = Next, E = Failure> = std::result::Result<T, E>;

/// When the lane should call again after a success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// After `wait-time`, or at the next scheduled time.
    Wait,
    /// At once: there is more work.
    Now,
    /// After this long.
    After(Duration),
    /// Never: this lane's work is finished.
    Done,
}

/// Why an iteration failed. `?` turns any error, or any text, into a `Retry`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Counts toward `max-failures`; the loop goes on.
    Retry(String),
    /// Trying again cannot help; the loop gives up now.
    Fatal(String),
}

impl Failure {
    /// A failure that counts toward `max-failures`.
    pub fn retry(message: impl ToString) -> Self {
        Self::Retry(message.to_string())
    }

    /// A failure that makes the loop give up now.
    pub fn fatal(message: impl ToString) -> Self {
        Self::Fatal(message.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Retry(message) | Self::Fatal(message)) = self;
        f.write_str(message)
    }
}

impl<E: Into<Box<dyn Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let causes: Vec<_> =
            std::iter::successors(Some(&*error), |&error| error.source()).map(ToString::to_string).collect();
        Self::Retry(causes.join(": "))
    }
}
