//! The spelling and the meaning of `http-headers`.

use std::path::Path;

use http::{HeaderName, HeaderValue};
use url::Url;

use super::grants::Origin;
use super::secret::Secret;
use super::value::{Input, Scalar, Shape, Value};

/// These say where a request goes or how it is framed.
const RESERVED: [&str; 8] =
    ["connection", "content-length", "host", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];
const FLAG_FORM: &str = "expected ORIGIN NAME=VALUE, such as 'https://api.example.com Authorization=env:TOKEN'";

/// Headers that the host sets on a plugin's requests, each for one origin.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HttpHeaders(Vec<(Origin, HeaderName, Secret)>);

impl HttpHeaders {
    /// Adds a header, in the place of any of that name for that origin.
    pub fn with(mut self, origin: Origin, name: &str, value: Secret) -> Result<Self, String> {
        let name = HeaderName::try_from(name.trim()).map_err(|_| "a header's name has no spaces or colons")?;
        if RESERVED.contains(&name.as_str()) {
            return Err(format!("{name} cannot be set"));
        }
        header_value(&name, &value)?;
        self.0.retain(|(other_origin, other_name, _)| (other_origin, other_name) != (&origin, &name));
        self.0.push((origin, name, value));
        // Those of a wildcard are set first, so that a narrower origin's replace them.
        self.0.sort_by_key(|(origin, ..)| origin.narrowness());
        Ok(self)
    }

    /// What to set, in order, on a request to this URL.
    #[cfg_attr(not(feature = "plugins"), expect(dead_code))]
    pub(crate) fn for_url(&self, url: &Url) -> impl Iterator<Item = Result<(&HeaderName, HeaderValue), String>> {
        let wanted = self.0.iter().filter(|(origin, ..)| origin.allows(url));
        wanted.map(|(_, name, value)| Ok((name, header_value(name, value)?)))
    }

    #[cfg_attr(not(feature = "plugins"), expect(dead_code))]
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.0.iter().map(|(.., value)| value)
    }

    pub(super) fn problem(&self, granted: &[Origin]) -> Option<String> {
        let (origin, ..) = self.0.iter().find(|(origin, ..)| !granted.iter().any(|grant| grant.covers(origin)))?;
        Some(format!("{origin} is not granted; add it to allow-http"))
    }

    fn with_table(self, origin: &str, headers: &Input, base: &Path) -> Result<Self, String> {
        let (origin, Input::Table(headers)) = (Origin::parse(origin.trim(), base)?, headers) else {
            return Err("expected a table for each origin, such as { Authorization = { env = \"TOKEN\" } }".into());
        };
        headers.iter().try_fold(self, |all, (name, value)| all.with(origin.clone(), name, Secret::read(value, base)?))
    }

    fn with_flag(self, flag: &Input, base: &Path) -> Result<Self, String> {
        let flag = String::read(flag, base)?;
        let (origin, header) = flag.split_once(' ').ok_or(FLAG_FORM)?;
        let (name, value) = header.split_once('=').ok_or(FLAG_FORM)?;
        let value = match value.split_once(':') {
            Some(("env", variable)) => Secret::from_env(variable)?,
            Some(("file", path)) => Secret::from_file(base.join(path))?,
            _ => value.into(),
        };
        self.with(Origin::parse(origin, base)?, name, value)
    }
}

fn header_value(name: &HeaderName, secret: &Secret) -> Result<HeaderValue, String> {
    let value = HeaderValue::try_from(secret.reveal().trim().trim_start_matches('\u{feff}'));
    let mut value = value.map_err(|_| format!("the value of {name} must be one line, with no control characters"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// They merge by origin and name, and an empty table does without those of `[defaults]`.
impl Value for HttpHeaders {
    type Given = Self;
    const SHAPE: Shape = Shape::Headers;

    fn assign(&mut self, input: &Input, base: &Path) -> Result<(), String> {
        *self = match input {
            Input::Table(origins) if origins.is_empty() => Self::default(),
            Input::Table(origins) => {
                origins.iter().try_fold(self.clone(), |all, (origin, headers)| all.with_table(origin, headers, base))?
            }
            flags => flags.items().iter().try_fold(self.clone(), |all, flag| all.with_flag(flag, base))?,
        };
        Ok(())
    }

    fn show(&self) -> Option<String> {
        super::value::joined(self.0.iter().map(|(origin, name, _)| format!("{name} for {origin}")))
    }
}
