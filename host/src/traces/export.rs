//! Sends spans over OTLP/HTTP, as the standard `OTEL_` variables say. The SDK drops those that its queue cannot hold.

use std::fmt;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, bail};
use async_trait::async_trait;
use bytes::Bytes;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{InstrumentationScope, Key, KeyValue};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::Handle;

use super::Tracer;
use crate::background::Background;
use crate::event::{Emitter, EventKind};
use crate::tls::Trust;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a drain waits for the last spans to go out.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

struct Collector {
    client: reqwest::Client,
    /// The SDK calls from a thread of its own, which has none.
    runtime: Handle,
    events: Emitter,
    is_away: AtomicBool,
}

/// `None` without an endpoint. Traces that are set up wrongly cost a warning, and no loop.
pub fn start_from_env(events: &Emitter, background: &Background) -> Option<Tracer> {
    let is_set_to = |name, value: &str| variable(name).is_some_and(|given| given.eq_ignore_ascii_case(value));
    if exporter_variable("ENDPOINT").is_none()
        || is_set_to("OTEL_SDK_DISABLED", "true")
        || is_set_to("OTEL_TRACES_EXPORTER", "none")
    {
        return None;
    }
    let provider = provider(events)
        .map_err(|error| events.emit(EventKind::warning(format!("no traces are exported: {error:#}"))))
        .ok()?;
    let scope = InstrumentationScope::builder(env!("CARGO_PKG_NAME")).with_version(env!("CARGO_PKG_VERSION")).build();
    let propagates = variable("OTEL_PROPAGATORS").is_none_or(|names| names.contains("tracecontext"));
    let (tracer, host) = (Tracer { tracer: provider.tracer_with_scope(scope), propagates }, background.clone());
    background.spawn_awaited(async move {
        host.closing().await;
        let last = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT));
        let _the_collector_has_had_its_time = tokio::time::timeout(FLUSH_TIMEOUT, last).await;
    });
    Some(tracer)
}

fn provider(events: &Emitter) -> anyhow::Result<SdkTracerProvider> {
    let protocol = match exporter_variable("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(_) => {
            bail!("set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or http/json, and give the collector's HTTP port")
        }
    };
    let is_web = |url: url::Url| matches!(url.scheme(), "http" | "https");
    if !exporter_variable("ENDPOINT").is_some_and(|endpoint| endpoint.parse().is_ok_and(is_web)) {
        bail!("set OTEL_EXPORTER_OTLP_ENDPOINT to a URL such as http://localhost:4318");
    }
    let timeout = exporter_variable("TIMEOUT")
        .and_then(|millis| millis.parse().ok())
        .map_or(DEFAULT_TIMEOUT, Duration::from_millis);
    let trust = Trust::new(exporter_variable("CERTIFICATE").as_deref().map(Path::new))
        .context("OTEL_EXPORTER_OTLP_CERTIFICATE")?;
    let collector = Collector {
        client: trust.http_client()?.timeout(timeout).build()?,
        runtime: Handle::current(),
        events: events.clone(),
        is_away: false.into(),
    };
    let exporter = SpanExporter::builder().with_http().with_protocol(protocol).with_http_client(collector).build()?;
    Ok(SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource()).build())
}

/// What the variables give, over what the host knows of itself.
fn resource() -> Resource {
    let given = Resource::builder().build();
    let is_given = |key: &Key| given.get(key).is_some_and(|value| !value.as_str().starts_with("unknown_service"));
    let own = [("service.name", env!("CARGO_PKG_NAME")), ("service.instance.id", crate::text::host_name())];
    let own = own.map(|(key, value)| KeyValue::new(key, value)).into_iter().filter(|own| !is_given(&own.key));
    Resource::builder().with_attributes(own).build()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn exporter_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        let client = self.client.clone();
        let exchange = self.runtime.spawn(async move {
            let (head, body) = http::Response::from(client.execute(request.try_into()?).await?).into_parts();
            // It holds a count of rejected spans at most.
            drop::<reqwest::Body>(body);
            Ok(http::Response::from_parts(head, Bytes::new()))
        });
        let outcome = exchange.await?.map_err(reqwest::Error::without_url);
        let problem = match &outcome {
            Ok(response) => (!response.status().is_success()).then(|| format!("it answered {}", response.status())),
            Err(error) => std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
                .last()
                .map(ToString::to_string),
        };
        match (self.is_away.swap(problem.is_some(), Relaxed), problem) {
            (false, Some(problem)) => {
                self.events.emit(EventKind::warning(format!("the collector takes no traces: {problem}")))
            }
            (true, None) => self.events.emit(EventKind::info("the collector takes traces again")),
            _ => {}
        }
        Ok(outcome?)
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Collector").finish_non_exhaustive()
    }
}
