//! The spelling of `wake-on`.

use std::path::{Path, PathBuf};

use super::value::Scalar;

/// Postgres would cut a longer name short.
const MAX_CHANNEL_BYTES: usize = 63;

/// What ends a loop's wait: `postgres:CHANNEL` or `dir:PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WakeSource {
    /// A notification on this channel of the loop's database.
    Postgres(String),
    /// A change in this folder, or in one below it.
    Dir(PathBuf),
}

impl Scalar for WakeSource {
    fn parse(text: &str, base: &Path) -> Result<Self, String> {
        match text.split_once(':').map(|(kind, rest)| (kind.trim(), rest.trim())) {
            // A URL here would hold a password, which must not be shown as a channel's name.
            Some(("postgres", channel)) if !channel.starts_with("//") && !channel.contains('\0') => {
                let fits = (1..=MAX_CHANNEL_BYTES).contains(&channel.len());
                fits.then(|| Self::Postgres(channel.into())).ok_or("a channel's name has 1 to 63 bytes".into())
            }
            Some(("dir", path)) if !path.is_empty() => Ok(Self::Dir(base.join(path))),
            _ => Err("expected postgres:CHANNEL or dir:PATH, such as postgres:jobs".into()),
        }
    }

    fn show(&self) -> String {
        match self {
            Self::Postgres(channel) => format!("postgres:{channel}"),
            Self::Dir(path) => format!("dir:{}", path.display()),
        }
    }
}
