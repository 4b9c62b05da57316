//! How a scenario's text is held against what a plugin sent or printed.

use serde_json::Value;

/// Stands for any text, or as an item of a list for any items.
pub const ANY: &str = "...";

/// Equal bytes match, and so does equal JSON, and text that fits around each `...`.
pub fn matches(pattern: &[u8], actual: &[u8]) -> bool {
    let fits = || Some(fits(str::from_utf8(pattern).ok()?, &String::from_utf8_lossy(actual)));
    pattern == actual
        || fits() == Some(true)
        || json(pattern).is_some_and(|pattern| json(actual).is_some_and(|actual| json_fits(&pattern, &actual)))
}

/// Like [`matches`], where `...` is only text.
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    one == other || json(one).is_some_and(|one| json(other) == Some(one))
}

fn json(bytes: &[u8]) -> Option<Value> {
    serde_json::from_slice::<Value>(bytes).ok().filter(|json| json.is_object() || json.is_array())
}

/// A statement with each run of white space as one space, as it is matched and shown.
pub fn on_one_line(sql: &str) -> String {
    sql.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The JSON parser bounds nesting, and so this recursion.
fn json_fits(pattern: &Value, actual: &Value) -> bool {
    match (pattern, actual) {
        (Value::String(pattern), Value::String(text)) => pattern == text || fits(pattern, text),
        (Value::String(pattern), _) => pattern == ANY,
        (Value::Array(patterns), Value::Array(items)) => {
            patterns.len() == items.len() && patterns.iter().zip(items).all(|(pattern, item)| json_fits(pattern, item))
        }
        (Value::Object(patterns), Value::Object(fields)) => {
            let has = |(name, pattern)| fields.get(name).is_some_and(|field| json_fits(pattern, field));
            patterns.len() == fields.len() && patterns.iter().all(has)
        }
        _ => pattern == actual,
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split(ANY);
    let Some(mut rest) = parts.next().and_then(|start| text.strip_prefix(start)) else { return false };
    let mut parts = parts.peekable();
    while let Some(part) = parts.next() {
        match (parts.peek(), rest.split_once(part)) {
            (None, _) => return rest.ends_with(part),
            (_, Some((_, after))) => rest = after,
            (_, None) => return false,
        }
    }
    rest.is_empty()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_dots_and_the_layout_of_json_are_loose() {
        let matches = |pattern: &str, text: &str| matches(pattern.as_bytes(), text.as_bytes());
        assert!(matches("a...c...", "abcd") && matches(r#"{"a":1,"b":"..."}"#, r#"{ "b": 2, "a": 1 }"#));
        assert!(!matches("ab...ba", "aba") && !matches("a", "ab") && !matches("a*", "ab") && !matches("1", " 1"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_stretches_of_a_text_can_be_left_out(parts in prop::collection::vec(("[ab é]{0,3}", any::<bool>()), 0..6)) {
            let text: String = parts.iter().map(|(part, _)| part.as_str()).collect();
            let pattern: String = parts.iter().map(|(part, is_kept)| if *is_kept { part.as_str() } else { ANY }).collect();
            prop_assert!(fits(&pattern, &text));
            prop_assert!(!fits(&(pattern + "x"), &text));
        }
    }
}
