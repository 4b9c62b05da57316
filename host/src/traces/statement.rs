//! A statement as the semantic conventions for databases describe it.

use opentelemetry::KeyValue;

use crate::postgres::without_literals;

const MAX_TEXT_BYTES: usize = 2000;

/// A span's name and attributes.
pub fn statement_attributes(sql: &str) -> (String, Vec<KeyValue>) {
    let text = without_literals(&sql[..sql.floor_char_boundary(MAX_TEXT_BYTES)]);
    let verb = text.trim_start().split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
    let name = if (1..=12).contains(&verb.len()) { verb.to_ascii_uppercase() } else { "postgresql".into() };
    (name, vec![KeyValue::new("db.system.name", "postgresql"), KeyValue::new("db.query.text", text)])
}
