//! `wasi:http`: requests to granted origins, over a pooled client.

mod backend;
mod connector;
mod download;
mod error;
mod faults;
mod head;
mod noted;
mod scripted;
mod span;
mod upload;

use std::sync::Arc;

use http_body_util::BodyExt;
use url::Url;
use wasmtime::component::{Linker, ResourceTable};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};

use self::backend::{HttpBackend, LiveHttp};
use self::download::{BodyWaits, Downloads};
use self::error::SendError;
use self::noted::NotedRequest;
use self::scripted::ScriptedHttp;
use super::InstanceContext;
use super::awaited::Awaited;
use super::scope::Scope;
use super::unit::{Access, Capability, Effects, GrantContext};
use crate::clock::Moment;
use crate::config::LoopSettings;
use crate::event::EventKind;
use crate::outcome::Failure;
use crate::policy::blame::Evidence;

/// What the host buffers of each request's body. An instance can have hundreds open.
const UPLOAD_CHUNK_BYTES: usize = 64 << 10;
const SCRIPTED_UPLOAD_CHUNKS: usize = 1024;

type Response = http::Response<WasiBody>;
type BackgroundWork = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub struct Http {
    context: WasiHttpCtx,
    sender: Sender,
}

struct Sender {
    instance: Arc<InstanceContext>,
    backend: Arc<dyn HttpBackend>,
    /// What the current iteration has open.
    open: Option<(Scope, Downloads)>,
}

impl Capability for Http {
    type Grant = Arc<dyn HttpBackend>;

    const SETTINGS: &[&str] = &["allow-http", "http-headers", "ca-file"];

    fn link<T: WasiHttpView + 'static>(
        linker: &mut Linker<T>,
        _: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
        head::link_authority(linker)
    }

    fn grant(context: &GrantContext<'_>, _: Option<&Self::Grant>) -> Result<Self::Grant, crate::error::Error> {
        if let Some(script) = context.script {
            return Ok(Arc::new(ScriptedHttp(script.clone())));
        }
        if !context.settings.allow_http.is_empty() {
            // They are read from files at their first use, which must not be on a lane.
            crate::tls::system_roots();
        }
        Ok(Arc::new(LiveHttp::new(context.trust.clone(), context.threads.clone())))
    }

    fn denied_import(settings: &LoopSettings) -> Option<&'static str> {
        settings.allow_http.is_empty().then_some("wasi:http/outgoing-handler")
    }

    async fn attach(
        backend: &Self::Grant,
        instance: &Arc<InstanceContext>,
        _: &mut WasiCtxBuilder,
    ) -> Result<Self, Failure> {
        let sender = Sender { instance: instance.clone(), backend: backend.clone(), open: None };
        Ok(Self { context: WasiHttpCtx::new(), sender })
    }

    #[inline]
    fn has_effects(&self) -> bool {
        self.sender.open.is_some()
    }

    /// Cancels whatever is still open, even if the plugin keeps its handles.
    async fn end_iteration(&mut self, _: &mut Evidence) -> Effects {
        if let Some((scope, downloads)) = self.sender.open.take() {
            scope.end().await;
            downloads.close_all();
        }
        Effects::Stand
    }
}

impl Http {
    pub fn view<'a>(&'a mut self, table: &'a mut ResourceTable) -> WasiHttpCtxView<'a> {
        WasiHttpCtxView { hooks: &mut self.sender, table, ctx: &mut self.context }
    }
}

impl Sender {
    /// Also gives the request the headers that the host has for that origin, once a recording has noted it without.
    fn admit(&self, head: &mut http::request::Parts) -> Result<(Url, Option<NotedRequest>), Error> {
        let InstanceContext { settings, inputs, .. } = &*self.instance;
        inputs.call();
        let url = head::prepare(head).ok_or(Error::HttpRequestUriInvalid)?;
        let is_open = inputs.script().is_some_and(|script| !script.scenario.settings.contains_key("allow-http"));
        if !is_open && !settings.allow_http.iter().any(|origin| origin.allows(&url)) {
            let origin = url.origin().ascii_serialization();
            self.instance.deny(format!("denied a request to {origin}; allow it with --allow-http {origin}"));
            return Err(Error::HttpRequestDenied);
        }
        let noted = inputs.recorder().and_then(|recorder| NotedRequest::open(recorder, head));
        for header in settings.http_headers.for_url(&url) {
            let (name, value) = header.map_err(|problem| {
                self.instance.complain(format!("http-headers: {problem}"), EventKind::warning);
                Error::ConfigurationError
            })?;
            if matches!(head.method.as_str().to_ascii_uppercase().as_str(), "TRACE" | "TRACK") {
                self.instance.deny("denied a TRACE request, whose answer would show what http-headers sets".into());
                return Err(Error::HttpRequestDenied);
            }
            if let Some(recorder) = inputs.recorder() {
                recorder.notes().secrets.insert(value.as_bytes().into());
            }
            head.headers.insert(name, value);
        }
        Ok((url, noted))
    }
}

impl WasiHttpHooks for Sender {
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        UPLOAD_CHUNK_BYTES
    }

    /// A scenario takes a body as fast as it is written, as the recorded server may have.
    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        if self.instance.inputs.script().is_some() { SCRIPTED_UPLOAD_CHUNKS } else { 1 }
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: BackgroundWork,
    ) -> Box<dyn Future<Output = Result<(Response, BackgroundWork), Error>> + Send> {
        let (mut head, body) = request.into_parts();
        let admitted = self.admit(&mut head);
        let (scope, downloads) = self.open.get_or_insert_default().clone();
        let outgoing = OutgoingRequest {
            instance: self.instance.clone(),
            backend: self.backend.clone(),
            scope: scope.clone(),
            downloads,
            options: options.unwrap_or_default(),
        };
        let response = scope.bound(outgoing.run(admitted, head, body));
        Box::new(async move {
            Ok((response.await.ok_or(Error::ConnectionTerminated)??, Box::new(async { Ok(()) }) as BackgroundWork))
        })
    }
}

struct OutgoingRequest {
    instance: Arc<InstanceContext>,
    backend: Arc<dyn HttpBackend>,
    scope: Scope,
    downloads: Downloads,
    options: RequestOptions,
}

impl OutgoingRequest {
    async fn run(
        self,
        admitted: Result<(Url, Option<NotedRequest>), Error>,
        mut head: http::request::Parts,
        body: WasiBody,
    ) -> Result<Response, Error> {
        let (mut body, sent) = upload::Upload::new(body, self.scope.clone());
        let (origin, noted) = admitted.map(|(url, noted)| (url.origin(), noted))?;
        body.noted = noted.as_ref().map(|noted| noted.upload(&head.headers));
        let (span, method, uri) = (span::begin(&self.instance, &mut head), head.method.clone(), head.uri.clone());
        let _waiting = self.instance.begin_wait(Moment::now(), Awaited::Response(method.clone(), uri.clone()));
        let length = head.headers.get(http::header::CONTENT_LENGTH);
        let (states_length, promises_bytes) = (length.is_some(), length.is_some_and(|length| length != "0"));
        let body = if !promises_bytes && body.is_empty().await {
            // Servers answer 411 to a POST that does not state its length.
            if matches!(head.method, http::Method::POST | http::Method::PUT | http::Method::PATCH) {
                head.headers.entry(http::header::CONTENT_LENGTH).or_insert(0.into());
            }
            drop(body);
            None
        } else {
            if !states_length {
                head.headers.insert(http::header::TRANSFER_ENCODING, http::HeaderValue::from_static("chunked"));
            }
            Some(reqwest::Body::wrap(body))
        };
        let request = http::Request::from_parts(head, body);

        let too_slow = async {
            let Some(timeout) = self.options.first_byte_timeout else { return std::future::pending().await };
            let _sent_or_abandoned = sent.await;
            tokio::time::sleep(timeout).await;
        };
        let response = tokio::select! {
            response = self.backend.send(request, self.options.connect_timeout) => response,
            () = too_slow => Err(SendError { code: Error::ConnectionReadTimeout, advice: None }),
        };
        let response = response.map_err(|SendError { code, advice }| {
            if let Some(advice) = advice {
                let message = format!("a request to {} failed: {advice}", origin.ascii_serialization());
                self.instance.complain(message, EventKind::warning);
            }
            code
        });
        noted.iter().for_each(|noted| noted.answered(&response));
        span.into_iter().for_each(|span| span::end(*span, &response));
        let waits = BodyWaits { instance: self.instance, awaited: Awaited::Body(method, uri), current: None };
        Ok(response?
            .map(|body| self.downloads.open(body, noted, waits, self.options.between_bytes_timeout).boxed_unsync()))
    }
}
