//! A request as the semantic conventions for HTTP clients describe it.

use http::request::Parts;
use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;
use wasmtime_wasi_http::Error;

use crate::capability::InstanceContext;
use crate::capability::awaited::without_query;
use crate::traces::CallSpan;

const KNOWN_METHODS: [&str; 9] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];

/// Also gives the request a `traceparent`, unless the plugin has.
pub fn begin(instance: &InstanceContext, head: &mut Parts) -> Option<Box<CallSpan>> {
    let span = instance.begin_span(SpanKind::Client, || {
        let (uri, method) = (&head.uri, KNOWN_METHODS.into_iter().find(|known| *known == head.method));
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let attributes = vec![
            KeyValue::new("http.request.method", method.unwrap_or("_OTHER")),
            KeyValue::new(
                "server.address",
                instance.without_secrets(uri.host().unwrap_or_default().trim_matches(['[', ']'])),
            ),
            KeyValue::new("server.port", i64::from(port)),
            KeyValue::new("url.full", instance.without_secrets(&without_query(uri))),
        ];
        (method.unwrap_or("HTTP").to_owned(), attributes)
    })?;
    if let Some(parent) = span.traceparent() {
        head.headers.entry("traceparent").or_insert(parent);
    }
    Some(span)
}

pub fn end<B>(span: CallSpan, outcome: &Result<http::Response<B>, Error>) {
    match outcome.as_ref().map(|response| response.status().as_u16()) {
        Ok(status) => {
            span.end(
                Some(KeyValue::new("http.response.status_code", i64::from(status))),
                (status >= 400).then(|| status.to_string()),
            );
        }
        Err(error) => span.end(None, format!("{error:?}").split(['(', ' ']).next().map(str::to_owned)),
    }
}
