//! libpq's parameters. The connection string comes first, then its service, and then the `PG*` variables.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, anyhow, bail};

use super::keywords::KEYWORDS;

/// What to do in place of other drivers' options, by their names in lower case.
const FOREIGN: &[(&[&str], &str)] = &[
    (&["schema", "currentschema", "search_path"], "write options=-csearch_path%3DSCHEMA"),
    (&["statement_timeout", "lock_timeout", "timezone"], "write options=-cNAME%3DVALUE"),
    (&["connection_limit", "pool_max_conns", "pool_size", "pool", "max"], "set postgres-pool-size"),
    (&["ssl", "sslaccept", "ssl_mode"], "write sslmode=verify-full, require or disable"),
    (&["keepalives_retries"], "write keepalives_count"),
    (&["applicationname"], "write application_name"),
    (&["targetservertype"], "write target_session_attrs"),
    (&["connecttimeout", "timeout"], "write connect_timeout"),
    (&["pgbouncer", "preparethreshold", "statement_cache_size", "supa"], "remove it, as poolers need no option here"),
];

/// Those that have yet to be taken, each with the variable that it came from.
pub struct Parameters(BTreeMap<&'static str, (String, Option<&'static str>)>);

impl Parameters {
    pub fn gather(text: &str) -> anyhow::Result<Self> {
        let mut parameters = Self::from_pairs(super::text::parse(text)?)?;
        let service = parameters.0.remove("service").map(|(name, _)| name).or_else(|| std::env::var("PGSERVICE").ok());
        if let Some(service) = service.filter(|name| !name.is_empty()) {
            let Self(mut from_service) = Self::from_pairs(super::files::service(&service)?)?;
            from_service.append(&mut parameters.0);
            parameters.0 = from_service;
        }
        for &(keyword, variable) in KEYWORDS.iter().filter(|(keyword, _)| *keyword != "service") {
            if let Some(value) = variable.and_then(|name| std::env::var(name).ok()) {
                parameters.0.entry(keyword).or_insert((value, variable));
            }
        }
        Ok(parameters)
    }

    /// An empty value stands for the default.
    pub fn text(&mut self, keyword: &str) -> Option<String> {
        self.0.remove(keyword).map(|(value, _)| value).filter(|value| !value.is_empty())
    }

    pub fn list(&mut self, keyword: &str) -> Vec<String> {
        self.text(keyword).iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }

    pub fn number<T: FromStr>(&mut self, keyword: &str) -> anyhow::Result<Option<T>> {
        let name = self.name(keyword);
        let number = self.text(keyword).map(|text| text.trim().parse().ok());
        number.map(|number| number.with_context(|| format!("{name} must be a whole number"))).transpose()
    }

    pub fn choice<T: Copy>(&mut self, keyword: &str, choices: &[(&str, T)]) -> anyhow::Result<Option<T>> {
        let name = self.name(keyword);
        let Some(given) = self.text(keyword) else { return Ok(None) };
        let chosen = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&given));
        let names: Vec<_> = choices.iter().map(|(choice, _)| *choice).collect();
        Ok(Some(chosen.with_context(|| format!("{name} can only be {} here", names.join(" or ")))?.1))
    }

    /// Takes a parameter whose other values are not supported.
    pub fn allow_only(&mut self, keyword: &str, values: &[&str]) -> anyhow::Result<()> {
        self.choice(keyword, &values.iter().map(|value| (*value, ())).collect::<Vec<_>>()).map(drop)
    }

    /// Refuses whatever nobody has taken, so that nothing is accepted and ignored.
    pub fn finish(self) -> anyhow::Result<()> {
        let Some((keyword, _)) = self.0.iter().find(|(_, (value, _))| !value.is_empty()) else { return Ok(()) };
        let advice = match *keyword {
            "sslpassword" => "decrypt the key with `openssl pkey`, and remove it",
            _ => "remove it, or connect through a proxy that has it",
        };
        bail!("{} is not supported; {advice}", self.name(keyword))
    }

    fn from_pairs(pairs: Vec<(String, String)>) -> anyhow::Result<Self> {
        let known = |(keyword, value): (String, String)| {
            let (keyword, _) = KEYWORDS.iter().find(|(known, _)| *known == keyword).ok_or_else(|| unknown(&keyword))?;
            Ok(match *keyword {
                "requiressl" => ("sslmode", (if value.starts_with('1') { "require" } else { "prefer" }.into(), None)),
                keyword => (keyword, (value, None)),
            })
        };
        pairs.into_iter().map(known).collect::<anyhow::Result<_>>().map(Self)
    }

    fn name(&self, keyword: &str) -> String {
        let variable = self.0.get(keyword).and_then(|(_, variable)| *variable);
        variable.map_or(keyword.into(), |variable| format!("{keyword} (from {variable})"))
    }
}

fn unknown(keyword: &str) -> anyhow::Error {
    if keyword.len() > 40 || !keyword.chars().all(|c| c.is_ascii_alphabetic() || "_-.".contains(c)) {
        return anyhow!("it has an option that is not known; percent-encode special characters in the password");
    }
    let lower = keyword.to_ascii_lowercase();
    if let Some((_, advice)) = FOREIGN.iter().find(|(names, _)| names.contains(&lower.as_str())) {
        return anyhow!("{keyword} is another driver's option, and not libpq's; {advice}");
    }
    match KEYWORDS.iter().find(|(known, _)| strsim::damerau_levenshtein(known, &lower) <= 2) {
        Some((near, _)) => anyhow!("{keyword} is not an option of libpq; did you mean {near}?"),
        None => anyhow!("{keyword} is not an option of libpq; remove it"),
    }
}
