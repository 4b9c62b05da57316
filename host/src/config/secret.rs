//! Values that must not be shown, and that may live in a variable or in a file that rotates.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::value::{Input, Scalar, Shape};
use crate::clock::Moment;

const RECHECK: Duration = Duration::from_millis(250);
const MAX_BYTES: u64 = 1 << 20;

/// A value that logs, errors and `Debug` never show.
#[derive(Clone)]
pub struct Secret(Kind);

#[derive(Clone)]
enum Kind {
    Fixed(Arc<str>),
    File(Arc<Rotating>),
}

struct Rotating {
    path: PathBuf,
    latest: Mutex<(Moment, Arc<str>)>,
}

impl Secret {
    /// The value of one of the host's environment variables.
    pub fn from_env(name: &str) -> Result<Self, String> {
        let value = std::env::var(name);
        value
            .map(Self::from)
            .map_err(|_| format!("the variable {name} is not set to any text; set it, or give a value"))
    }

    /// The contents of a file, less a trailing newline. It follows changes to the file.
    pub fn from_file(path: impl Into<PathBuf>) -> Result<Self, String> {
        let path = path.into();
        let value = read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(Self(Kind::File(Arc::new(Rotating { path, latest: Mutex::new((Moment::now(), value)) }))))
    }

    /// The value now.
    pub fn reveal(&self) -> Arc<str> {
        let file = match &self.0 {
            Kind::Fixed(value) => return value.clone(),
            Kind::File(file) => file,
        };
        let (mut latest, now) = (file.latest.lock(), Moment::now());
        if now.since(latest.0) >= RECHECK {
            latest.0 = now;
            // A file that is missing or empty is halfway through being replaced.
            if let Some(value) = read(&file.path).ok().filter(|value| !value.is_empty()) {
                latest.1 = value;
            }
        }
        latest.1.clone()
    }

    pub(crate) fn can_rotate(&self) -> bool {
        matches!(self.0, Kind::File(_))
    }
}

fn read(path: &Path) -> std::io::Result<Arc<str>> {
    let mut text = String::new();
    if std::fs::File::open(path)?.take(MAX_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_BYTES {
        return Err(std::io::Error::other("it is larger than 1MiB"));
    }
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
}

impl From<&str> for Secret {
    fn from(value: &str) -> Self {
        Self(Kind::Fixed(value.into()))
    }
}

impl From<String> for Secret {
    fn from(value: String) -> Self {
        value.as_str().into()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Kind::Fixed(a), Kind::Fixed(b)) => a == b,
            (Kind::File(a), Kind::File(b)) => a.path == b.path,
            _ => false,
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Fixed(_) => f.write_str("(hidden)"),
            Kind::File(file) => write!(f, "(from {})", file.path.display()),
        }
    }
}

impl Scalar for Secret {
    const SHAPE: Shape = Shape::Secret;

    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        Ok(text.into())
    }

    fn show(&self) -> String {
        format!("{self:?}")
    }

    fn read(input: &Input, base: &Path) -> Result<Self, String> {
        match input {
            Input::Text(text) => return Self::parse(text, base),
            Input::Table(entries) => match &entries[..] {
                [(key, Input::Text(name))] if key == "env" => return Self::from_env(name.trim()),
                [(key, Input::Text(path))] if key == "file" => return Self::from_file(base.join(path.trim())),
                _ => {}
            },
            Input::List(_) => {}
        }
        Err("expected text, { env = \"NAME\" } or { file = \"PATH\" }".into())
    }
}
