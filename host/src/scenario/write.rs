//! A scenario as text, laid out as a person would write it.

use std::fmt::Write;

use toml::{Table, Value};

use super::Scenario;

/// A longer list gets a line for each item.
const LINE_WIDTH: usize = 100;

impl Scenario {
    pub fn to_text(&self) -> anyhow::Result<String> {
        let mut text = String::new();
        for (key, value) in Table::try_from(self)? {
            let sections = match value {
                Value::Table(table) => vec![(format!("[{key}]"), table)],
                Value::Array(items) => items
                    .into_iter()
                    .map(|item| Ok((format!("[[{key}]]"), item.try_into()?)))
                    .collect::<anyhow::Result<_>>()?,
                value => {
                    write_entry(&mut text, &key, &value)?;
                    Vec::new()
                }
            };
            for (header, table) in sections.iter().filter(|(_, table)| !table.is_empty()) {
                writeln!(text, "\n{header}")?;
                table.iter().try_for_each(|(key, value)| write_entry(&mut text, key, value))?;
            }
        }
        Ok(text)
    }
}

fn write_entry(text: &mut String, key: &str, value: &Value) -> std::fmt::Result {
    let key = as_key(key);
    match (value, on_one_line(value)) {
        (Value::Array(items), line) if line.len() > LINE_WIDTH => {
            writeln!(text, "{key} = [")?;
            items.iter().try_for_each(|item| writeln!(text, "    {},", on_one_line(item)))?;
            writeln!(text, "]")
        }
        (Value::String(lines), _) if !lines.contains('\r') => writeln!(text, "{key} = {value}"),
        (_, line) => writeln!(text, "{key} = {line}"),
    }
}

fn on_one_line(value: &Value) -> String {
    match value {
        Value::String(text) if text.contains('\n') => quoted(text),
        Value::Array(items) => format!("[{}]", items.iter().map(on_one_line).collect::<Vec<_>>().join(", ")),
        Value::Table(table) if !table.is_empty() => {
            let entries = table.iter().map(|(key, value)| format!("{} = {}", as_key(key), on_one_line(value)));
            format!("{{ {} }}", entries.collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}

fn as_key(key: &str) -> String {
    let is_bare = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare { key.to_owned() } else { quoted(key) }
}

/// JSON's escapes are TOML's too. Only DEL is left for TOML to refuse.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}
