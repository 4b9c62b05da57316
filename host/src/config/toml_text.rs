//! What the readers of TOML files share.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use toml::de::DeValue;

use super::{Input, Size};

/// `fix` says what to do about a file that is larger than `limit`.
pub fn read_text(path: &Path, limit: Size, fix: &str) -> anyhow::Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(limit.0 + 1).read_to_string(&mut text));
    let size = read.with_context(|| format!("cannot read {} as UTF-8 text", path.display()))?;
    ensure!(size as u64 <= limit.0, "{} is larger than {limit}; {fix}", path.display());
    Ok(text)
}

/// The line, from 1, that holds this byte.
pub fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// The TOML parser bounds nesting, and so this recursion.
impl From<&DeValue<'_>> for Input {
    fn from(value: &DeValue<'_>) -> Self {
        match value {
            DeValue::String(text) => Self::Text(text.to_string()),
            DeValue::Integer(number) => {
                let decimal = i128::from_str_radix(number.as_str(), number.radix());
                Self::Text(decimal.map_or_else(|_| number.to_string(), |number| number.to_string()))
            }
            DeValue::Float(number) => Self::Text(number.as_str().to_owned()),
            DeValue::Boolean(value) => Self::Text(value.to_string()),
            DeValue::Datetime(time) => Self::Text(time.to_string()),
            DeValue::Array(items) => Self::List(items.iter().map(|item| item.get_ref().into()).collect()),
            DeValue::Table(table) => Self::Table(
                table.iter().map(|(key, value)| (key.get_ref().to_string(), value.get_ref().into())).collect(),
            ),
        }
    }
}
