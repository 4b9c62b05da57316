//! The two spellings of a connection string, as libpq reads them. Errors never quote one, as it may hold a password.

use anyhow::{Context, bail, ensure};

const ENCODE: &str = "percent-encode special characters, such as @, / and % in a password";

/// Its keywords and values, of which a later one overrides an earlier.
pub fn parse(text: &str) -> anyhow::Result<Vec<(String, String)>> {
    let text = text.trim();
    match text.split_once("://") {
        Some(("postgres" | "postgresql", rest)) => parse_url(rest),
        Some((scheme, _)) if !scheme.contains('=') => {
            bail!("a URL must start with postgres:// or postgresql://, with no driver's name such as jdbc: or +asyncpg")
        }
        _ => parse_pairs(text).context("expected postgres://USER:PASSWORD@HOST/DATABASE, or host=HOST dbname=DATABASE"),
    }
}

fn parse_url(text: &str) -> anyhow::Result<Vec<(String, String)>> {
    let (account, rest) = text.split_once('@').filter(|(account, _)| !account.contains('/')).unwrap_or(("", text));
    let (user, password) = account.split_once(':').unwrap_or((account, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).collect::<anyhow::Result<_>>()?;
    let (host, port) = (hosts.join(","), ports.join(","));

    let mut pairs = Vec::new();
    for (keyword, value) in
        [("user", user), ("password", password), ("host", &host), ("port", &port), ("dbname", dbname)]
    {
        if !value.is_empty() {
            pairs.push((keyword.to_owned(), decode(value)?));
        }
    }
    for option in query.split_terminator('&') {
        let pair = option.split_once('=').filter(|(_, value)| !value.contains('='));
        let (keyword, value) =
            pair.with_context(|| format!("each option must be NAME=VALUE; {ENCODE}, and = as %3D"))?;
        pairs.push(match (decode(keyword)?, decode(value)?) {
            (keyword, value) if keyword == "ssl" && value == "true" => ("sslmode".into(), "require".into()),
            // What comes before an @ may be part of a password.
            (keyword, _) if query.contains('@') && !super::keywords::is_known(&keyword) => {
                bail!("the URL has an option that is not known; {ENCODE}")
            }
            pair => pair,
        });
    }
    Ok(pairs)
}

fn host_and_port(server: &str) -> anyhow::Result<(&str, &str)> {
    let Some(bracketed) = server.strip_prefix('[') else { return Ok(server.split_once(':').unwrap_or((server, ""))) };
    let parts =
        bracketed.split_once(']').filter(|(host, rest)| !host.is_empty() && (rest.is_empty() || rest.starts_with(':')));
    let (host, rest) = parts.context("write an IPv6 address as [ADDRESS] or [ADDRESS]:PORT")?;
    Ok((host, rest.get(1..).unwrap_or_default()))
}

fn decode(text: &str) -> anyhow::Result<String> {
    let is_escape = |after: &str| after.get(..2).is_some_and(|digits| hex::decode(digits).is_ok() && digits != "00");
    ensure!(text.split('%').skip(1).all(is_escape), "the URL has a stray %; {ENCODE}");
    Ok(percent_encoding::percent_decode_str(text).decode_utf8().ok().context("the URL is not UTF-8")?.into_owned())
}

fn parse_pairs(mut rest: &str) -> Option<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    loop {
        let (keyword, after) = rest.split_once('=')?;
        let keyword = keyword.trim_end();
        if keyword.is_empty() || !keyword.chars().all(|c| c.is_ascii_alphabetic() || c == '_') {
            return None;
        }
        let quoted = after.trim_start().strip_prefix('\'');
        let (mut characters, mut value) = (quoted.unwrap_or(after.trim_start()).chars(), String::new());
        loop {
            match (characters.next(), quoted.is_some()) {
                (Some('\\'), _) => value.extend(characters.next()),
                (Some('\''), true) | (None, false) => break,
                (Some(space), false) if space.is_ascii_whitespace() => break,
                (Some(character), _) => value.push(character),
                (None, true) => return None,
            }
        }
        pairs.push((keyword.to_owned(), value));
        rest = characters.as_str().trim_start();
        if rest.is_empty() {
            return Some(pairs);
        }
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_password_survives_either_spelling(password in r"[ -~é]{1,12}") {
            let url = format!("postgres://:{}@", utf8_percent_encode(&password, NON_ALPHANUMERIC));
            let pairs = format!("password = '{}'", password.replace('\\', r"\\").replace('\'', r"\'"));
            for text in [url, pairs] {
                prop_assert_eq!(parse(&text).unwrap(), [("password".to_owned(), password.clone())]);
            }
        }
    }
}
