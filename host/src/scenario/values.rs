//! How a scenario spells bytes, cells and times.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use postgres_types::Type;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::config::Scalar;
use crate::text::Exact;

/// A guest's clock counts nanoseconds in 64 bits, which last until 2554.
pub const LATEST_SECOND: i64 = 16_756_761_600;

/// Bytes: text, `{ base64 = "…" }`, or any other value, which stands for its JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Data(pub Vec<u8>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hex(#[serde(with = "hex")] pub Vec<u8>);

/// A cell or a parameter in Postgres's text form. `{}` is NULL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub struct Cell {
    pub text: Option<Bytes>,
    /// The type that its spelling suggests.
    pub type_oid: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct TimeLength(pub Duration);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "String")]
pub struct Time(pub Timestamp);

impl TryFrom<Value> for Data {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value.get("base64").filter(|_| value.as_table().is_some_and(|table| table.len() == 1)) {
            Some(encoded) => {
                let decoded = BASE64_STANDARD.decode(text_of(encoded.clone()).trim());
                decoded.map(Self).map_err(|error| format!("expected base64: {error}"))
            }
            None => Ok(Self(text_of(value).into_bytes())),
        }
    }
}

impl From<Data> for Value {
    fn from(data: Data) -> Self {
        match data.as_text() {
            Some(text) => text.into(),
            None => Table::from_iter([("base64".to_owned(), BASE64_STANDARD.encode(data.0).into())]).into(),
        }
    }
}

impl Data {
    /// `None` if a person could not read it.
    pub fn as_text(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok().filter(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()))
    }
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_text() {
            Some(text) => f.write_str(text),
            None => self.0.escape_ascii().fmt(f),
        }
    }
}

impl From<Value> for Cell {
    fn from(value: Value) -> Self {
        let of_type = match &value {
            Value::Table(table) if table.is_empty() => return Self::new(None),
            Value::Boolean(truth) => {
                return Self { text: Some(if *truth { "t" } else { "f" }.into()), type_oid: Type::BOOL.oid() };
            }
            Value::String(_) => Type::TEXT,
            Value::Integer(_) => Type::INT8,
            Value::Float(_) => Type::FLOAT8,
            Value::Datetime(_) => Type::TIMESTAMPTZ,
            Value::Array(_) | Value::Table(_) => Type::JSONB,
        };
        Self { text: Some(text_of(value).into()), type_oid: of_type.oid() }
    }
}

impl From<Cell> for Value {
    fn from(cell: Cell) -> Self {
        cell.text.map_or(Table::new().into(), |text| String::from_utf8_lossy(&text).as_ref().into())
    }
}

impl Cell {
    pub fn new(text: Option<Bytes>) -> Self {
        Self { text, type_oid: Type::TEXT.oid() }
    }

    /// Whether a parameter or a cell is what this one describes.
    pub fn matches(&self, actual: Option<&[u8]>) -> bool {
        self.matches_by(super::pattern::matches, actual)
    }

    pub fn matches_by(&self, fits: fn(&[u8], &[u8]) -> bool, actual: Option<&[u8]>) -> bool {
        match (self.text.as_deref(), actual) {
            (Some(b"t"), Some(b"true")) | (Some(b"f"), Some(b"false")) | (None, None) => true,
            (Some(pattern), Some(actual)) => fits(pattern, actual),
            _ => false,
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text.as_deref().map_or("NULL".into(), String::from_utf8_lossy))
    }
}

/// A built-in type by its name in `pg_type`, such as `int8` or `_text`.
pub fn type_named(name: &str) -> Option<u32> {
    const BUILT_IN: u32 = 10_000;
    static TYPES: LazyLock<HashMap<String, u32>> = LazyLock::new(|| {
        (0..BUILT_IN).filter_map(Type::from_oid).map(|known| (known.name().to_owned(), known.oid())).collect()
    });
    TYPES.get(name).copied()
}

impl TryFrom<Value> for TimeLength {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Duration::parse(text_of(value).trim(), Path::new("")).map(Self)
    }
}

impl From<TimeLength> for String {
    fn from(span: TimeLength) -> Self {
        Exact(span.0).to_string()
    }
}

impl TimeLength {
    /// To the microsecond, which is enough for a person.
    pub fn measured(duration: Duration) -> Self {
        Self(Duration::from_micros(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl TryFrom<Value> for Time {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let time = text_of(value)
            .trim()
            .parse()
            .ok()
            .filter(|time: &Timestamp| (0..LATEST_SECOND).contains(&time.as_second()));
        time.map(Self).ok_or("expected a time from 1970 to 2500, with its offset, such as 2027-01-02T03:00:00Z")
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.0.to_string()
    }
}

fn text_of(value: Value) -> String {
    match json_of(value) {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    }
}

/// The TOML parser bounds nesting, and so this recursion.
fn json_of(value: Value) -> serde_json::Value {
    match value {
        Value::String(text) => text.into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) => number.into(),
        Value::Boolean(truth) => truth.into(),
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(items) => items.into_iter().map(json_of).collect(),
        Value::Table(table) => table.into_iter().map(|(key, value)| (key, json_of(value))).collect(),
    }
}
