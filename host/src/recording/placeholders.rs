//! Puts placeholders in the place of secrets, in each spelling that a plugin is likely to give them.
//!
//! A placeholder is as long as its secret, and is a number if that is one. So lengths on the wire still hold, and what a
//! plugin makes of the placeholder is what the recording has in the place of what it made of the secret.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

/// A shorter secret is replaced only where it is a whole word.
pub const DISTINCT_LENGTH: usize = 8;
/// A shorter value cannot be told from data, and keeps nobody out.
const LEAST_LENGTH: usize = 4;

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// What Rust's, Python's and JavaScript's usual functions escape.
const ESCAPED_IN_URLS: [&AsciiSet; 4] = [
    NON_ALPHANUMERIC,
    UNRESERVED,
    &UNRESERVED.remove(b'/'),
    &UNRESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')'),
];

pub struct Placeholders {
    finder: AhoCorasick,
    replacements: Vec<Vec<u8>>,
}

impl Placeholders {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> anyhow::Result<Self> {
        let (mut spellings, mut count) = (BTreeMap::<Vec<u8>, Vec<u8>>::new(), 0);
        for secret in secrets.into_iter().filter(|secret| can_be_secret(secret)) {
            if !spellings.contains_key(secret.as_bytes()) {
                count += 1;
                let placeholder = placeholder(&secret, count);
                for (spelling, replacement) in spell(&secret).into_iter().zip(spell(&placeholder)) {
                    spellings.entry(spelling.into_bytes()).or_insert(replacement.into_bytes());
                }
            }
        }
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings.keys())?;
        Ok(Self { finder, replacements: spellings.into_values().collect() })
    }

    pub fn in_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let is_letter = |at: Option<usize>| at.and_then(|at| bytes.get(at)).is_some_and(u8::is_ascii_alphanumeric);
        let mut hidden = Vec::with_capacity(bytes.len());
        self.finder.replace_all_with_bytes(bytes, &mut hidden, |found, text, hidden| {
            let follows_letter = is_letter(found.start().checked_sub(1)) && is_letter(Some(found.start()));
            let is_inside_word = follows_letter || is_letter(Some(found.end()));
            let is_chance = found.len() < DISTINCT_LENGTH && is_inside_word;
            hidden.extend_from_slice(if is_chance { text } else { &self.replacements[found.pattern()] });
            true
        });
        hidden
    }

    pub fn in_text(&self, text: &str) -> String {
        String::from_utf8_lossy_owned(self.in_bytes(text.as_bytes()))
    }
}

fn can_be_secret(value: &str) -> bool {
    value.len() >= LEAST_LENGTH && !["true", "false"].contains(&value.to_ascii_lowercase().as_str())
}

fn placeholder(secret: &str, number: usize) -> String {
    let rest = secret.trim_start_matches('/');
    secret[..secret.len() - rest.len()].to_owned() + &placeholder_of_like_kind(rest, number)
}

fn placeholder_of_like_kind(secret: &str, number: usize) -> String {
    let (length, number) = (secret.len(), number.to_string());
    let padded =
        |start: &str| [start, &"0".repeat(length.saturating_sub(start.len() + number.len())), &number].concat();
    let filled = if secret.bytes().all(|byte| byte.is_ascii_digit()) {
        padded("1")
    } else if length >= 2 * DISTINCT_LENGTH && secret.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
        secret.chars().zip(padded("5ec7e7").chars()).map(|(old, new)| if old == '-' { old } else { new }).collect()
    } else {
        let label = format!("{}{number}", if length > DISTINCT_LENGTH { "SECRET" } else { "S" });
        label.clone() + &"x".repeat(length.saturating_sub(label.len()))
    };
    // A secret that is short and like its placeholder must not be left as it is.
    if filled == secret { "9".repeat(length) } else { filled }
}

/// The same number of spellings for any two texts of one length.
fn spell(text: &str) -> Vec<String> {
    let (bytes, json) = (text.as_bytes(), serde_json::Value::from(text).to_string());
    let json = &json[1..json.len() - 1];
    let mut spellings = vec![text.to_owned(), json.to_owned(), json.replace('/', "\\/"), hex::encode(bytes)];
    spellings.extend(ESCAPED_IN_URLS.map(|escaped| percent_encode(bytes, escaped).to_string()));
    spellings.push(url::form_urlencoded::byte_serialize(bytes).collect());
    spellings.push(BASE64_STANDARD.encode(bytes));
    if bytes.len() >= DISTINCT_LENGTH {
        // Inside a longer text it starts anywhere in a group of three bytes.
        for rest in (0..3).map(|skipped| &bytes[skipped..]) {
            let groups = &rest[..rest.len() / 3 * 3];
            spellings.extend([BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].map(|base64| base64.encode(groups)));
        }
    }
    spellings
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_short_secret_is_replaced_only_as_a_word() {
        let hide = Placeholders::new(["prod".into(), "4711".into(), "1".into()]).unwrap();
        assert_eq!(hide.in_text("prod product 4711 14711 1"), "S1xx product 1002 14711 1");
    }

    #[test]
    fn a_huge_secret_of_any_kind_has_a_placeholder() {
        for secret in ["/", "7", "f", "z"].map(|unit| unit.repeat(200_000) + "12") {
            assert_eq!(placeholder(&secret, 3).len(), secret.len());
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_spelling_of_a_secret_becomes_that_of_its_placeholder(secret in "[g-z][ -~é]{8,40}") {
            let hide = Placeholders::new([secret.clone()]).unwrap();
            let placeholder = hide.in_text(&secret);
            prop_assert_eq!(placeholder.len(), secret.len());
            for (spelling, wanted) in spell(&secret).into_iter().zip(spell(&placeholder)) {
                prop_assert_eq!(hide.in_text(&format!("\n{spelling}\n")), format!("\n{wanted}\n"));
            }
        }
    }
}
