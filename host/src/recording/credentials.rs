//! Finds the parts of a text that would let someone in.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::placeholders::DISTINCT_LENGTH;

/// A name holds a credential if any of its words ends in one of these,
const CREDENTIAL_ENDS: [&str; 16] = [
    "accesskey",
    "apikey",
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "creds",
    "jwt",
    "passwd",
    "password",
    "pwd",
    "secret",
    "sessionid",
    "signature",
    "token",
];
/// or is one of these.
const CREDENTIAL_WORDS: [&str; 6] = ["appid", "pass", "pat", "pin", "session", "sig"];
/// A key is one after these words. Otherwise it is one only if it looks like a token, as is a code.
const KINDS_OF_KEY: [&str; 8] = ["access", "api", "app", "client", "license", "private", "signing", "subscription"];
/// These tokens and keys are places in the data.
const PLAIN_WORDS: [&str; 7] = ["continuation", "cursor", "idempotency", "next", "page", "partition", "sort"];
/// A part of a path that is this long may be a token.
const TOKEN_LENGTH: usize = 16;

/// Whether a header, a parameter or a variable holds a credential.
pub fn is_credential(name: &str, value: &str) -> bool {
    let spaced = name.chars().zip(name.chars().skip(1).chain([' '])).flat_map(|(this, next)| {
        [
            Some(if this.is_ascii_alphabetic() { this } else { ' ' }),
            (this.is_lowercase() && next.is_uppercase()).then_some(' '),
        ]
    });
    let spaced = spaced.flatten().collect::<String>().to_ascii_lowercase();
    let words: Vec<_> = spaced.split_whitespace().collect();
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
    let looks_like_token = value.len() >= TOKEN_LENGTH && !value.contains(['.', ' ']);
    let is_named = words.iter().any(|word| CREDENTIAL_ENDS.iter().any(|end| word.ends_with(end)))
        || has(&CREDENTIAL_WORDS)
        || (has(&["key", "keys"]) && has(&KINDS_OF_KEY))
        || (has(&["key", "keys", "code"]) && looks_like_token);
    is_named && (!has(&PLAIN_WORDS) || has(&["secret", "password", "auth", "api", "access"]))
}

/// A request's method and URL without the values of its credentials, which a plugin may derive from a secret.
pub fn without_credentials(request: &str) -> String {
    map_credential_parameters(request, |_| String::new())
}

pub fn map_credential_parameters(request: &str, change: impl Fn(&str) -> String) -> String {
    let Some((start, query)) = request.split_once('?') else { return request.to_owned() };
    let parameters = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, value)) if is_credential(name, value) => format!("{name}={}", change(value)),
        _ => pair.to_owned(),
    });
    format!("{start}?{}", parameters.collect::<Vec<_>>().join("&"))
}

/// What to hide of a value that is known to be secret. A plugin may take it apart, so its structure stays.
pub fn in_secret(value: &str) -> Vec<String> {
    let value = value.trim();
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(value) {
        return in_secret_json(&json);
    }
    if let Some(url) = Url::parse(value).ok().filter(Url::has_host) {
        let path = url.path().trim_end_matches('/');
        let values = url.query().unwrap_or_default().split('&').map(|pair| pair.rsplit('=').next().unwrap_or(pair));
        let tokens = path
            .split('/')
            .filter(|part| part.len() >= TOKEN_LENGTH)
            .chain(values.filter(|value| value.len() >= DISTINCT_LENGTH));
        return tokens.chain([path]).chain(url.fragment()).flat_map(spellings).chain(in_text(value)).collect();
    }
    match value.split_once(' ') {
        Some((scheme, login)) if scheme.eq_ignore_ascii_case("basic") => {
            let decoded = BASE64_STANDARD.decode(login).ok().and_then(|login| String::from_utf8(login).ok());
            decoded.map(|login| secret_of_login(&login).to_owned()).into_iter().chain([login.to_owned()]).collect()
        }
        Some((scheme, token)) if ["bearer", "token"].contains(&scheme.to_ascii_lowercase().as_str()) => {
            in_secret(token)
        }
        _ => {
            let lines =
                value.lines().map(str::trim).filter(|line| line.len() >= TOKEN_LENGTH && !line.starts_with("-----"));
            let items = value.split([':', ',', ';']).map(str::trim).filter(|item| item.len() >= DISTINCT_LENGTH);
            [value].into_iter().chain(lines).chain(items).map(str::to_owned).chain(in_text(value)).collect()
        }
    }
}

/// The credentials in a header.
pub fn in_header(name: &str, value: &str) -> Vec<String> {
    let cookie = |pair: &str| pair.split_once('=').map(|(_, value)| value.trim().trim_matches('"').to_owned());
    match name {
        "cookie" => value.split(';').filter_map(cookie).collect(),
        "set-cookie" => value.split(';').take(1).filter_map(cookie).collect(),
        _ if is_credential(name, value) => in_secret(value),
        _ => in_text(value),
    }
}

/// The logins of any URLs in a text, and the values of any `name=value` that is named as a credential.
pub fn in_text(text: &str) -> Vec<String> {
    let logins = text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(|c: char| c.is_whitespace() || "/?#".contains(c)).next()?;
        Some(secret_of_login(authority.rsplit_once('@')?.0))
    });
    let pairs = text.split(|c: char| c.is_whitespace() || "?&;#<>".contains(c)).filter_map(|pair| pair.split_once('='));
    let values =
        pairs.filter(|(name, value)| is_credential(name, value)).map(|(_, value)| value.trim_matches(['"', '\'', ',']));
    logins.chain(values).flat_map(spellings).collect()
}

fn in_secret_json(json: &Value) -> Vec<String> {
    match json {
        Value::String(text) => in_secret(text),
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(in_secret_json).collect(),
        Value::Object(fields) => {
            fields.iter().filter(|(name, _)| *name != "type").flat_map(|(_, value)| in_secret_json(value)).collect()
        }
        _ => Vec::new(),
    }
}

/// The password, or the user where it stands for a key.
fn secret_of_login(login: &str) -> &str {
    match login.split_once(':') {
        Some((user, password)) if password.is_empty() || (user.len() >= TOKEN_LENGTH && password.len() < 4) => user,
        Some((_, password)) => password,
        None => login,
    }
}

/// A part of a URL as it is meant, and as it was written.
fn spellings(part: &str) -> [String; 2] {
    [percent_decode_str(part).decode_utf8_lossy().into_owned(), part.to_owned()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        let credentials = "NEXTAUTH_SECRET PAGERDUTY_TOKEN DB_PASS API_KEY_2 GITHUB_PAT access_token_v2 x-api-key apiKey NEXT_API_KEY";
        credentials.split(' ').for_each(|name| assert!(is_credential(name, "x"), "{name}"));
        let others = "pageToken next_token idempotency-key key code project_key author passenger PATH";
        others.split(' ').for_each(|name| assert!(!is_credential(name, "reports/2027-01.csv"), "{name}"));
        assert!(is_credential("key", "AIzaSyA1234567890abcdef"));
    }

    #[test]
    fn the_parts_of_a_secret_are_secrets() {
        for (secret, part) in [
            ("alice:hunter2hunter2", "hunter2hunter2"),
            (r#"{"n":98765432}"#, "98765432"),
            ("http://a/?t=Zx81kQ93", "Zx81kQ93"),
        ] {
            assert!(in_secret(secret).contains(&part.to_owned()), "{secret}");
        }
    }
}
