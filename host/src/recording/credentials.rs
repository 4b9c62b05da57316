//! Finds the parts of a text that would let someone in.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

const CREDENTIAL_ENDS: [&str; 15] = [
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "key",
    "passwd",
    "password",
    "pwd",
    "secret",
    "session",
    "sessionid",
    "signature",
    "token",
];
const CREDENTIAL_NAMES: [&str; 4] = ["appid", "code", "pass", "sig"];
/// These tokens and keys are places in the data.
const PLAIN_WORDS: [&str; 7] = ["continuation", "cursor", "idempotency", "next", "page", "partition", "sort"];
/// A part of a secret URL that is this long may be a token under any name.
const TOKEN_LENGTH: usize = 16;

/// Whether a header, a parameter or a variable of this name holds a credential.
pub fn is_credential(name: &str) -> bool {
    let name = name.trim_start_matches('-').to_ascii_lowercase();
    let is_named = CREDENTIAL_ENDS.iter().any(|end| name.ends_with(end))
        || CREDENTIAL_NAMES.contains(&name.as_str())
        || ["secret", "password", "x-auth"].iter().any(|word| name.contains(word));
    is_named && !PLAIN_WORDS.iter().any(|word| name.starts_with(word) || name.contains(&format!("-{word}")))
}

/// A request's method and URL without the values of its credentials, which a plugin may derive from a secret.
pub fn without_credentials(request: &str) -> String {
    map_credential_parameters(request, |_| String::new())
}

pub fn map_credential_parameters(request: &str, change: impl Fn(&str) -> String) -> String {
    let Some((start, query)) = request.split_once('?') else { return request.to_owned() };
    let parameters = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, value)) if is_credential(name) => format!("{name}={}", change(value)),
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
        let tokens = path.split('/').chain(values).filter(|part| part.len() >= TOKEN_LENGTH);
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
            lines.chain([value]).map(str::to_owned).chain(in_text(value)).collect()
        }
    }
}

/// The credentials in a header.
pub fn in_header(name: &str, value: &str) -> Vec<String> {
    let cookie = |pair: &str| pair.split_once('=').map(|(_, value)| value.trim().trim_matches('"').to_owned());
    match name {
        "cookie" => value.split(';').filter_map(cookie).collect(),
        "set-cookie" => value.split(';').take(1).filter_map(cookie).collect(),
        _ if is_credential(name) => in_secret(value),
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
    let values = pairs.filter(|(name, _)| is_credential(name)).map(|(_, value)| value.trim_matches(['"', '\'', ',']));
    logins.chain(values).flat_map(spellings).collect()
}

fn in_secret_json(json: &Value) -> Vec<String> {
    match json {
        Value::String(text) => in_secret(text),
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
