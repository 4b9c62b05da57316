//! Where a plugin comes from.

use std::fmt;
use std::path::{Path, PathBuf};

use oci_client::Reference;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    File(PathBuf),
    Registry(Reference),
}

impl Source {
    pub fn parse(text: &str, base: &Path) -> Result<Self, String> {
        let Some(reference) = text.strip_prefix("oci://") else {
            return Ok(Self::File(base.join(text)));
        };
        let hint = |error| format!("{error}; expected oci://REGISTRY/NAME:TAG or oci://REGISTRY/NAME@sha256:DIGEST");
        reference.parse().map(Self::Registry).map_err(hint)
    }

    /// A path from the working folder, or a reference.
    pub fn from_argument(argument: &Path) -> Result<Self, String> {
        argument.to_str().map_or_else(|| Ok(Self::File(argument.into())), |text| Self::parse(text, Path::new("")))
    }

    /// The default name of a loop that runs this plugin.
    pub fn stem(&self) -> String {
        match self {
            Self::File(path) => path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            Self::Registry(reference) => reference.repository().rsplit('/').next().unwrap_or_default().to_owned(),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Registry(reference) => write!(f, "oci://{reference}"),
        }
    }
}
