//! A statement as the semantic conventions for databases describe it.

use opentelemetry::KeyValue;

use crate::postgres::{first_word, without_literals};

const MAX_TEXT_BYTES: usize = 2000;

/// A span's name and attributes.
pub fn statement_attributes(sql: &str) -> (String, Vec<KeyValue>) {
    let text = without_literals(&sql[..sql.floor_char_boundary(MAX_TEXT_BYTES)]);
    let verb = first_word(&text);
    let name = if (1..=12).contains(&verb.len()) { verb.to_ascii_uppercase() } else { "postgresql".into() };
    (name, vec![KeyValue::new("db.system.name", "postgresql"), KeyValue::new("db.query.text", text)])
}
