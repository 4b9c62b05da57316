//! How an iteration ends.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What one iteration came to.
pub type Outcome = Result<Next, Failure>;

/// When a lane should call its handler again after a success.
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

/// Why an iteration failed. Any error converts into one that is retried, so `?` works in a handler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The kind of failure.
    pub reason: Reason,
    /// What happened, and which setting governs it.
    pub message: String,
    /// Where the guest was, innermost frame first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backtrace: Option<Box<str>>,
    /// The file that `record` kept of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<Box<str>>,
}

impl Failure {
    /// A failure that counts toward `max-failures`; the loop goes on.
    pub fn retry(message: impl Into<String>) -> Self {
        Self::new(Reason::Error, message)
    }

    /// A failure that trying again cannot mend; the loop gives up.
    pub fn fatal(message: impl Into<String>) -> Self {
        Self::new(Reason::Fatal, message)
    }

    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        let message = crate::text::shorten(message.into());
        Self { reason, message, backtrace: None, recording: None }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(format!("{:#}", error.into()))
    }
}

/// The kinds of failure, as logs and metrics name them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The handler asked for a retry, or a command exited with a status other than zero.
    Error,
    /// The handler said that trying again cannot help.
    Fatal,
    /// The handler panicked, trapped or overflowed its stack.
    Trap,
    /// It went longer than `watchdog` without a touch.
    Watchdog,
    /// It ran longer than `max-iteration-time`.
    Deadline,
    /// It used up its `fuel`.
    Fuel,
    /// It went past `max-memory`, or the cap on tables or handles.
    Memory,
    /// It succeeded sooner than `min-iteration-time`.
    TooFast,
    /// Another lane or host changed state that it had read.
    Conflict,
    /// The state store could not be reached or written.
    Unavailable,
    /// The host could not renew its slot in the fleet.
    LeaseLost,
    /// A drain cut it off.
    Shutdown,
}

impl Reason {
    pub(crate) const ALL: [Self; 12] = [
        Self::Error,
        Self::Fatal,
        Self::Trap,
        Self::Watchdog,
        Self::Deadline,
        Self::Fuel,
        Self::Memory,
        Self::TooFast,
        Self::Conflict,
        Self::Unavailable,
        Self::LeaseLost,
        Self::Shutdown,
    ];

    /// The name in logs and metrics, such as `too-fast`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Fatal => "fatal",
            Self::Trap => "trap",
            Self::Watchdog => "watchdog",
            Self::Deadline => "deadline",
            Self::Fuel => "fuel",
            Self::Memory => "memory",
            Self::TooFast => "too-fast",
            Self::Conflict => "conflict",
            Self::Unavailable => "unavailable",
            Self::LeaseLost => "lease-lost",
            Self::Shutdown => "shutdown",
        }
    }

    /// Whether it counts toward `max-failures`.
    pub fn is_handlers_fault(self) -> bool {
        !matches!(self, Self::Conflict | Self::Unavailable | Self::LeaseLost | Self::Shutdown)
    }

    /// Whether the handler trapped or was killed at one of its own limits.
    pub(crate) fn is_crash(self) -> bool {
        matches!(self, Self::Trap | Self::Watchdog | Self::Deadline | Self::Fuel | Self::Memory)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Reason {
    /// A name from a later release reads as `error`.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Ok(Self::ALL.into_iter().find(|reason| reason.as_str() == name).unwrap_or(Self::Error))
    }
}
