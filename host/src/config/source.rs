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
        let hint = |error: &dyn fmt::Display| {
            format!("{error}; expected oci://REGISTRY/NAME:TAG or oci://REGISTRY/NAME@sha256:DIGEST")
        };
        let (registry, name) = reference.split_once('/').ok_or_else(|| hint(&"it names no registry"))?;
        // The parser takes a first part with no dot or port for an account on Docker Hub, so it is lent a port.
        let is_bare = !registry.contains(['.', ':']);
        let lent = if is_bare { format!("{registry}:443/{name}") } else { reference.to_owned() };
        let parsed: Reference = lent.parse().map_err(|error| hint(&error))?;
        let (registry, repository) = (registry.to_owned(), parsed.repository().to_owned());
        Ok(Self::Registry(match (parsed.digest(), parsed.tag()) {
            _ if !is_bare => parsed,
            (Some(digest), _) => Reference::with_digest(registry, repository, digest.to_owned()),
            (None, tag) => Reference::with_tag(registry, repository, tag.unwrap_or("latest").to_owned()),
        }))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_part_of_a_reference_is_always_its_registry() {
        let read = |text| Source::parse(text, Path::new("")).map(|source| source.to_string());
        assert_eq!(read("oci://myregistry/job").unwrap(), "oci://myregistry/job:latest");
        assert_eq!(read("oci://myregistry:5000/team/job:1").unwrap(), "oci://myregistry:5000/team/job:1");
        assert_eq!(read("oci://docker.io/job:1").unwrap(), "oci://docker.io/library/job:1");
        assert!(read("oci://job:1").unwrap_err().contains("no registry"));
    }
}
