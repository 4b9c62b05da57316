//! How settings are spelled.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo};

use super::secret::Secret;
use crate::policy::schedule::Schedule;
use crate::text::Exact;

/// A value as a flag or a file gave it.
#[derive(Clone, Debug)]
pub enum Input {
    Text(String),
    List(Vec<Input>),
    Table(Vec<(String, Input)>),
}

/// The form of a value, for flags and for the JSON Schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Switch,
    Integer,
    /// A number, or text with a unit.
    Quantity,
    Text,
    Word(&'static [&'static str]),
    Secret,
    List,
    Variables,
    Headers,
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&bytesize::ByteSize(self.0).to_string().replace(".0 ", "").replace(' ', ""))
    }
}

/// The type of a setting.
pub trait Value {
    /// What its builder method takes.
    type Given: Into<Self>
    where
        Self: Sized;
    const SHAPE: Shape;

    fn assign(&mut self, input: &Input, base: &Path) -> Result<(), String>;
    fn show(&self) -> Option<String>;
}

/// A single value.
pub trait Scalar: Sized {
    const SHAPE: Shape = Shape::Text;

    fn parse(text: &str, base: &Path) -> Result<Self, String>;
    fn show(&self) -> String;

    fn read(input: &Input, base: &Path) -> Result<Self, String> {
        match input {
            Input::Text(text) => Self::parse(text.trim(), base),
            _ => Err("expected a single value, not a list or a table".into()),
        }
    }
}

impl<T: Scalar> Value for T {
    type Given = T;
    const SHAPE: Shape = T::SHAPE;

    fn assign(&mut self, input: &Input, base: &Path) -> Result<(), String> {
        T::read(input, base).map(|value| *self = value)
    }

    fn show(&self) -> Option<String> {
        Some(Scalar::show(self))
    }
}

impl<T: Scalar> Value for Option<T> {
    type Given = T;
    const SHAPE: Shape = T::SHAPE;

    fn assign(&mut self, input: &Input, base: &Path) -> Result<(), String> {
        // An empty value is how one loop does without what `[defaults]` gives.
        *self = match input {
            Input::Text(text) if text.is_empty() => None,
            _ => Some(T::read(input, base)?),
        };
        Ok(())
    }

    fn show(&self) -> Option<String> {
        self.as_ref().map(Scalar::show)
    }
}

impl<T: Scalar> Value for Vec<T> {
    type Given = Self;
    const SHAPE: Shape = Shape::List;

    fn assign(&mut self, input: &Input, base: &Path) -> Result<(), String> {
        *self = input.items().iter().map(|item| T::read(item, base)).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn show(&self) -> Option<String> {
        joined(self.iter().map(Scalar::show))
    }
}

/// Environment variables, which merge by key.
impl Value for BTreeMap<String, Secret> {
    type Given = Self;
    const SHAPE: Shape = Shape::Variables;

    fn assign(&mut self, input: &Input, base: &Path) -> Result<(), String> {
        let mut insert = |name: &str, value: Result<Secret, String>| {
            if name.is_empty() || name.contains(['=', '\0']) {
                return Err("a variable needs a name, without `=`".to_owned());
            }
            self.insert(name.to_owned(), value.map_err(|error| format!("{name}: {error}"))?);
            Ok(())
        };
        if let Input::Table(entries) = input {
            return entries.iter().try_for_each(|(name, value)| insert(name, Secret::read(value, base)));
        }
        input.items().iter().try_for_each(|item| {
            let item = String::read(item, base)?;
            match item.split_once('=') {
                Some((name, value)) => insert(name, Ok(value.into())),
                None => insert(&item, Secret::from_env(&item)),
            }
        })
    }

    fn show(&self) -> Option<String> {
        joined(self.keys().cloned())
    }
}

impl Input {
    pub(super) fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            one => std::slice::from_ref(one),
        }
    }
}

pub(super) fn joined(items: impl Iterator<Item = String>) -> Option<String> {
    Some(items.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}

impl Scalar for Duration {
    const SHAPE: Shape = Shape::Quantity;

    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        let duration = match text.parse::<f64>() {
            Ok(seconds) => Self::try_from_secs_f64(seconds).ok(),
            Err(_) => (text.parse::<Span>().ok())
                .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
                .and_then(|duration| duration.try_into().ok()),
        };
        duration.ok_or_else(|| "expected a duration such as 250ms, 1m30s, \"2 hours\" or a number of seconds".into())
    }

    fn show(&self) -> String {
        Exact(*self).to_string()
    }
}

impl Scalar for Size {
    const SHAPE: Shape = Shape::Quantity;

    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if size.0 > 0 => Ok(Self(size.0)),
            _ => Err("expected a size above zero, such as 64MiB or 1GB".into()),
        }
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Scalar for bool {
    const SHAPE: Shape = Shape::Switch;

    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Ok(true),
            "false" | "off" | "no" | "0" => Ok(false),
            _ => Err("expected true or false".into()),
        }
    }

    fn show(&self) -> String {
        if *self { "on" } else { "off" }.to_owned()
    }
}

macro_rules! whole_numbers {
    ($($type:ty),+) => {$(
        impl Scalar for $type {
            const SHAPE: Shape = Shape::Integer;

            fn parse(text: &str, _: &Path) -> Result<Self, String> {
                let number = text.replace('_', "").parse();
                number.map_err(|_| format!("expected a whole number from {} to {}", Self::MIN, Self::MAX))
            }

            fn show(&self) -> String {
                self.to_string()
            }
        }
    )+};
}
whole_numbers!(u32, u64, NonZeroU32);

impl Scalar for String {
    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn show(&self) -> String {
        self.clone()
    }

    fn read(input: &Input, _: &Path) -> Result<Self, String> {
        match input {
            Input::Text(text) => Ok(text.clone()),
            _ => Err("expected text, not a list or a table".into()),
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

impl Scalar for PathBuf {
    fn parse(text: &str, base: &Path) -> Result<Self, String> {
        Ok(base.join(text))
    }

    fn show(&self) -> String {
        self.display().to_string()
    }
}

impl Scalar for Schedule {
    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        text.parse()
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Scalar for TimeZone {
    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        Self::get(text).map_err(|_| "expected an IANA time zone such as UTC or Europe/Berlin".into())
    }

    fn show(&self) -> String {
        self.iana_name().unwrap_or("UTC").to_owned()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse<T: Scalar>(text: &str) -> Result<T, String> {
        T::read(&Input::Text(text.into()), Path::new(""))
    }

    #[test]
    fn durations_as_people_write_them() {
        for (text, millis) in [
            ("250ms", 250),
            ("1m30s", 90_000),
            ("2 hours", 7_200_000),
            ("30", 30_000),
            (" 0.5 ", 500),
            ("1.5s", 1500),
            ("1d", 86_400_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "-1s", "5s ago", "soon", "NaN", "inf", "1e99", "1 month"] {
            assert!(parse::<Duration>(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_tell_binary_from_decimal() {
        assert_eq!([parse("64MiB"), parse("1GB")], [Ok(Size(64 << 20)), Ok(Size(1_000_000_000))]);
        assert_eq!(Size(256 << 20).to_string(), "256MiB");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_shown_duration_reads_back(nanos in 0..u64::MAX / 2) {
            let duration = Duration::from_nanos(nanos);
            prop_assert_eq!(parse(&Scalar::show(&duration)), Ok(duration));
        }
    }
}
