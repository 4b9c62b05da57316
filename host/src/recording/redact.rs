//! Takes secrets and credentials out of a scenario.

use std::io::Read;

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http::HeaderValue;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};

use super::credentials;
use super::placeholders::{DISTINCT_LENGTH, Placeholders};
use super::recorder::MAX_BYTES;
use crate::scenario::{Cell, Data, Headers, HttpAnswer, Scenario};

/// The credentials that a scenario's own requests and responses show, as far as they can be told from other data.
pub fn credentials_in(scenario: &Scenario) -> impl Iterator<Item = String> {
    let in_headers = |Headers(headers): &Headers| -> Vec<_> {
        let found = |(name, value): (&http::HeaderName, &HeaderValue)| {
            credentials::in_header(name.as_str(), &String::from_utf8_lossy(value.as_bytes()))
        };
        headers.iter().flat_map(found).collect()
    };
    let all = scenario.http.iter().flat_map(move |call| {
        [credentials::in_text(&call.request), in_headers(&call.sent_headers), in_headers(&call.headers)].concat()
    });
    all.filter(|credential| credential.len() >= DISTINCT_LENGTH)
}

/// Covers all that an iteration adds to a scenario.
pub fn redact(scenario: &mut Scenario, hide: &Placeholders) {
    let text = |text: &mut String| *text = hide.in_text(text);
    let data = |data: &mut Data| data.0 = hide.in_bytes(&data.0);
    let cell = |cell: &mut Cell| cell.text = cell.text.as_ref().map(|text| hide.in_bytes(text).into());
    let path = |path: &std::path::Path| hide.in_text(&path.to_string_lossy()).into();

    scenario.state.values_mut().for_each(data);
    scenario.state =
        std::mem::take(&mut scenario.state).into_iter().map(|(key, value)| (hide.in_text(&key), value)).collect();
    for entry in scenario.files.0.values_mut() {
        entry.text.iter_mut().for_each(data);
        entry.link = entry.link.as_deref().map(path);
    }
    scenario.files.0 =
        std::mem::take(&mut scenario.files.0).into_iter().map(|(name, entry)| (path(&name), entry)).collect();
    scenario.http.iter_mut().for_each(|call| redact_request(call, hide));
    for query in &mut scenario.query {
        query.params.iter_mut().chain(&mut query.rows).flatten().for_each(cell);
        let texts = [&mut query.message, &mut query.detail, &mut query.hint, &mut query.constraint];
        texts.into_iter().flatten().chain(&mut query.columns).chain([&mut query.sql]).for_each(text);
    }
    let turns = scenario.tcp.iter_mut().flat_map(|connection| &mut connection.talk);
    turns.flat_map(|turn| [&mut turn.send, &mut turn.receive]).for_each(data);
    scenario.fault.iter_mut().flat_map(|fault| &mut fault.message).for_each(text);
    if let Some(recorded) = &mut scenario.recorded {
        [&mut recorded.backtrace, &mut recorded.outage]
            .into_iter()
            .flatten()
            .chain([&mut recorded.message])
            .for_each(text);
        for keys in recorded.listed_keys.iter_mut().chain([&mut recorded.absent_keys]) {
            *keys = keys.iter().map(|key| hide.in_text(key)).collect();
        }
    }
}

fn redact_request(call: &mut HttpAnswer, hide: &Placeholders) {
    // A credential that is too short to be looked for elsewhere is hidden where it stands.
    let mask_if_short =
        |value: &str| if value.len() < DISTINCT_LENGTH { "x".repeat(value.len()) } else { value.into() };
    call.request = hide.in_text(&credentials::map_credential_parameters(&call.request, mask_if_short));
    for (name, value) in
        [&mut call.sent_headers, &mut call.headers, &mut call.trailers].into_iter().flat_map(|all| all.0.iter_mut())
    {
        let mut bytes = hide.in_bytes(value.as_bytes());
        if let Ok(text) = str::from_utf8(&bytes) {
            let found = credentials::in_header(name.as_str(), text);
            let short = found.iter().filter(|part| (1..DISTINCT_LENGTH).contains(&part.len()));
            bytes = short.fold(text.to_owned(), |text, part| mask_last(&text, part)).into_bytes();
        }
        *value = HeaderValue::try_from(bytes).unwrap_or(HeaderValue::from_static(""));
    }
    call.message = call.message.as_deref().map(|message| hide.in_text(message));
    redact_body(&mut call.body, &mut call.headers, hide);
    let was_compressed = call.sent_headers.0.contains_key(CONTENT_ENCODING);
    call.sent.iter_mut().for_each(|sent| redact_body(sent, &mut call.sent_headers, hide));
    if was_compressed && !call.sent_headers.0.contains_key(CONTENT_ENCODING) {
        // It no longer is what the plugin sends.
        call.sent = None;
    }
}

fn mask_last(text: &str, part: &str) -> String {
    text.rsplit_once(part).map_or(text.into(), |(before, after)| format!("{before}{}{after}", "x".repeat(part.len())))
}

/// A compressed body that holds a secret is kept uncompressed.
fn redact_body(Data(body): &mut Data, Headers(headers): &mut Headers, hide: &Placeholders) {
    let decoder: Option<Box<dyn Read>> = match headers.get(CONTENT_ENCODING).map(HeaderValue::as_bytes) {
        Some(b"gzip" | b"x-gzip") => Some(Box::new(MultiGzDecoder::new(&body[..]))),
        Some(b"deflate") => Some(Box::new(ZlibDecoder::new(&body[..]))),
        _ => None,
    };
    let mut plain = Vec::new();
    let _as_far_as_it_goes = decoder.map(|decoder| decoder.take(4 * MAX_BYTES as u64).read_to_end(&mut plain));
    let (hidden_plain, old_length) = (hide.in_bytes(&plain), body.len());
    if hidden_plain == plain {
        *body = hide.in_bytes(body);
    } else {
        headers.remove(CONTENT_ENCODING);
        *body = hidden_plain;
    }
    if let Some(length) = headers.get_mut(CONTENT_LENGTH).filter(|_| body.len() != old_length) {
        *length = body.len().into();
    }
}
