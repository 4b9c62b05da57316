//! The JSON Schema and the manual's tables, made from the settings' declarations.

use serde_json::{Map, Value, json};

use super::{HostSettings, LoopSettings, Setting, Shape};

/// The JSON Schema of `loops.toml`.
pub fn schema() -> Value {
    let mut per_loop = properties(LoopSettings::ALL);
    per_loop.shift_remove("name");
    let plugin = "The plugin: a path relative to this file, or an oci:// reference.";
    per_loop.insert("plugin".into(), json!({ "description": plugin, "type": "string" }));

    let mut top = properties(HostSettings::ALL);
    top.insert("defaults".into(), json!({ "$ref": "#/definitions/loop" }));
    top.insert(
        "loops".into(),
        json!({ "type": "object", "minProperties": 1, "additionalProperties": { "$ref": "#/definitions/loop" } }),
    );
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "wasm-iterate loops.toml",
        "type": "object",
        "required": ["loops"],
        "additionalProperties": false,
        "properties": top,
        "definitions": {
            "loop": { "type": "object", "additionalProperties": false, "properties": per_loop },
            "reference": {
                "type": "object",
                "minProperties": 1,
                "maxProperties": 1,
                "additionalProperties": false,
                "properties": { "env": { "type": "string" }, "file": { "type": "string" } },
            },
        },
    })
}

fn properties<T: Default>(settings: &[Setting<T>]) -> Map<String, Value> {
    let or_reference = |types: Value| json!({ "anyOf": [{ "type": types }, { "$ref": "#/definitions/reference" }] });
    let property = |setting: &Setting<T>| {
        let mut schema = match setting.shape {
            Shape::Switch => json!({ "type": "boolean" }),
            Shape::Integer => json!({ "type": "integer", "minimum": 0 }),
            Shape::Quantity => json!({ "type": ["string", "number"] }),
            Shape::Text => json!({ "type": "string" }),
            Shape::Word(words) => json!({ "enum": words }),
            Shape::Secret => or_reference(json!("string")),
            Shape::List => json!({ "type": ["array", "string"], "items": { "type": "string" } }),
            Shape::Headers => {
                let headers = json!({ "type": "object", "additionalProperties": or_reference(json!("string")) });
                json!({ "type": "object", "additionalProperties": headers })
            }
            Shape::Variables => {
                json!({ "type": "object", "additionalProperties": or_reference(json!(["string", "number", "boolean"])) })
            }
        };
        let default = setting.default_text().map_or_default(|text| format!(" Default: {text}."));
        schema["description"] = format!("{}{default}", setting.help()).into();
        (setting.key.to_owned(), schema)
    };
    settings.iter().map(property).collect()
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use super::*;

    fn table<T: Default>(settings: &[Setting<T>]) -> String {
        let mut table = "| setting | value | default | meaning |\n|---|---|---|---|\n".to_owned();
        for setting in settings {
            let default = setting.default_text().unwrap_or("none".into());
            let value = setting.placeholder.replace('|', "\\|");
            writeln!(table, "| `{}` | `{value}` | {default} | {} |", setting.key, setting.help()).unwrap();
        }
        table
    }

    /// Compares a file under `docs` with what the code makes of it, or rewrites it under `make docs`.
    fn keep_current(name: &str, update: impl Fn(&str) -> String) {
        let path = format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"));
        let written = std::fs::read_to_string(&path).unwrap();
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, update(&written)).unwrap();
        } else {
            assert!(written == update(&written), "docs/{name} is out of date; run `make docs`");
        }
    }

    #[test]
    fn the_manual_lists_the_settings() {
        keep_current("settings.md", |written| {
            let (prose, _) = written.split_once("## Per loop").unwrap();
            format!("{prose}## Per loop\n\n{}\n## Per host\n\n{}", table(LoopSettings::ALL), table(HostSettings::ALL))
        });
    }

    #[test]
    fn the_published_schema_is_current() {
        keep_current("loops.schema.json", |_| format!("{:#}\n", schema()));
    }
}
