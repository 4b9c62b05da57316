//! Why a host or a loop could not be made.

/// Why a [`Host`](crate::Host) or a loop could not be made. Its text names the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no Tokio runtime on this thread.
    #[error("a Host must be made inside a Tokio runtime")]
    NoRuntime,
    /// A setting cannot work.
    #[error("{key}: {problem}")]
    Setting {
        /// Its name in the manual, such as `max-memory`.
        key: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// The host has a loop of this name that has not ended.
    #[error("there is a loop named {0:?} already, and two would share their state and limit; choose another name")]
    NameTaken(String),
    /// A plugin could not be fetched, verified, compiled or linked.
    #[error("{plugin}: {problem}")]
    Plugin {
        /// Its path or reference.
        plugin: String,
        /// What is wrong with it.
        problem: String,
    },
    /// A plugin's registry is away, and the cache lacks the plugin. Trying again may help.
    #[error("{plugin}: {problem}")]
    Unreachable {
        /// Its reference.
        plugin: String,
        /// What the registry did.
        problem: String,
    },
}

impl Error {
    pub(crate) fn setting(key: &'static str, problem: impl std::fmt::Display) -> Self {
        Self::Setting { key, problem: format!("{problem:#}") }
    }

    pub(crate) fn plugin(plugin: impl ToString, problem: impl std::fmt::Display) -> Self {
        Self::Plugin { plugin: plugin.to_string(), problem: format!("{problem:#}") }
    }

    /// Fails with the first of these problems, each of which has its setting's key.
    pub(crate) fn refuse(problems: Vec<(&'static str, String)>) -> Result<(), Self> {
        problems.into_iter().next().map_or(Ok(()), |(key, problem)| Err(Self::Setting { key, problem }))
    }
}

/// Something that was needed could not be reached, so trying again may help.
#[cfg(feature = "plugins")]
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unreachable(pub String);
