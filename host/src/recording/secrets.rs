//! The secrets that a loop's settings hold.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::credentials::{self, is_credential};
use super::placeholders::Placeholders;
use crate::config::{LoopSettings, Scalar, Size};

/// A longer number may be a code.
const QUANTITY_LENGTH: usize = 5;

/// `env` is as the instance was given it, and `more` is whatever else is known to be secret.
pub fn placeholders_for(
    settings: &LoopSettings,
    env: &[(String, Arc<str>)],
    more: impl IntoIterator<Item = String>,
) -> anyhow::Result<Placeholders> {
    let in_variable = |(name, value): &(String, Arc<str>)| match settings.env.get(name) {
        _ if is_credential(name, value) => credentials::in_secret(value),
        Some(secret) if secret.is_referenced() => in_reference(value, settings),
        _ => credentials::in_text(value),
    };
    let texts =
        settings.postgres.iter().map(|url| url.reveal()).chain(settings.args.iter().map(|arg| arg.as_str().into()));
    let after_flags =
        settings.args.array_windows().filter(|[flag, value]| flag.starts_with("--") && is_credential(flag, value));
    let secrets = (env.iter().flat_map(in_variable))
        .chain(settings.http_headers.secrets().flat_map(|secret| credentials::in_secret(&secret.reveal())))
        .chain(texts.flat_map(|text| credentials::in_text(&text)))
        .chain(after_flags.flat_map(|[_, value]| credentials::in_secret(value)))
        .chain(more);
    Placeholders::new(secrets)
}

/// A variable may be referenced only because that is how settings are deployed. A replay needs those as they are.
fn in_reference(value: &str, settings: &LoopSettings) -> Vec<String> {
    let (value, here) = (value.trim(), Path::new(""));
    let is_quantity =
        value.len() <= QUANTITY_LENGTH && (Duration::parse(value, here).is_ok() || Size::parse(value, here).is_ok());
    if is_quantity || settings.dir.iter().any(|dir| Path::new(value).starts_with(&dir.guest) && dir.guest != "/") {
        return Vec::new();
    }
    let [_, (_, origins), (_, endpoints)] = grants(settings);
    let places = origins
        .iter()
        .filter_map(|origin| Some(origin.split_once("://")?.1))
        .chain(endpoints.iter().map(String::as_str));
    let mut names = places.flat_map(|place| [place, place.rsplit_once(':').map_or(place, |(host, _)| host)]);
    match names.any(|name| value.split(['/', '?']).next() == Some(name)) {
        true => credentials::in_secret(&format!("tcp://{value}")),
        false => credentials::in_secret(value),
    }
}

/// As a scenario has them.
pub(super) fn grants(settings: &LoopSettings) -> [(&'static str, Vec<String>); 3] {
    let dirs = settings.dir.iter().map(|dir| format!("{}{}", dir.guest, if dir.writable { "::rw" } else { "" }));
    [
        ("dir", dirs.collect()),
        ("allow-http", settings.allow_http.iter().map(Scalar::show).collect()),
        // It holds what the plugin sent and received, which is in the clear.
        ("allow-tcp", settings.allow_tcp.iter().chain(&settings.allow_tls).map(Scalar::show).collect()),
    ]
}
