//! `wasi:http`: requests to granted origins, over a pooled client.

mod download;
mod error;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use parking_lot::Mutex;
use reqwest::{Client, Url};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use self::download::Downloads;
use super::Grants;
use super::scope::Scope;
use crate::event::EventKind;
use crate::supervisor::IterationClock;

/// Below the keep-alive limits of most servers and load balancers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CLIENTS: usize = 4;

type Response = http::Response<WasiBody>;
type Background = Box<dyn Future<Output = Result<(), Error>> + Send>;

/// A loop's connection pools: one for each connect timeout, which reqwest fixes for a whole client.
#[derive(Default)]
pub struct Clients(Mutex<Vec<(Option<Duration>, Client)>>);

pub struct Sender {
    grants: Arc<Grants>,
    clock: Arc<IterationClock>,
    /// What the current iteration has open.
    open: Option<(Scope, Downloads)>,
}

impl Sender {
    pub fn new(grants: Arc<Grants>, clock: Arc<IterationClock>) -> Self {
        Self { grants, clock, open: None }
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.open.is_some()
    }

    /// Cancels whatever is still open, even if the plugin keeps its handles.
    pub async fn end_iteration(&mut self) {
        if let Some((scope, downloads)) = self.open.take() {
            scope.end().await;
            downloads.close_all();
        }
    }

    /// The allow-list judges the very URL that is sent, so no two parsers can disagree about it.
    fn allowed_url(&self, uri: &http::Uri) -> Result<Url, Error> {
        let url: Url = uri.to_string().parse().map_err(|_| Error::HttpRequestUriInvalid)?;
        if !self.grants.settings.allow_http.iter().any(|origin| origin.allows(&url)) {
            let origin = url.origin().ascii_serialization();
            self.grants.deny(&self.clock, format!("denied a request to {origin}; allow it with --allow-http {origin}"));
            return Err(Error::HttpRequestDenied);
        }
        Ok(url)
    }
}

impl WasiHttpHooks for Sender {
    fn set_host_header(&mut self) -> bool {
        false
    }

    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Background,
    ) -> Box<dyn Future<Output = Result<(Response, Background), Error>> + Send> {
        let url = self.allowed_url(request.uri());
        let (scope, downloads) = self.open.get_or_insert_default().clone();
        let exchange = Exchange {
            grants: self.grants.clone(),
            clock: self.clock.clone(),
            scope: scope.clone(),
            downloads,
            options: options.unwrap_or_default(),
        };
        let response = scope.bound(exchange.run(url, request));
        Box::new(async move {
            Ok((response.await.ok_or(Error::ConnectionTerminated)??, Box::new(async { Ok(()) }) as Background))
        })
    }
}

struct Exchange {
    grants: Arc<Grants>,
    clock: Arc<IterationClock>,
    scope: Scope,
    downloads: Downloads,
    options: RequestOptions,
}

impl Exchange {
    async fn run(self, url: Result<Url, Error>, request: http::Request<WasiBody>) -> Result<Response, Error> {
        let (mut head, body) = request.into_parts();
        let (mut body, sent) = upload::Upload::new(body, self.scope.clone());
        let mut request = reqwest::Request::new(head.method, url?);
        if body.is_empty().await {
            // Servers answer 411 to a POST that does not state its length.
            if matches!(*request.method(), http::Method::POST | http::Method::PUT | http::Method::PATCH) {
                head.headers.entry(http::header::CONTENT_LENGTH).or_insert(0.into());
            }
            drop(body);
        } else {
            if !head.headers.contains_key(http::header::CONTENT_LENGTH) {
                head.headers.insert(http::header::TRANSFER_ENCODING, http::HeaderValue::from_static("chunked"));
            }
            *request.body_mut() = Some(reqwest::Body::wrap(body));
        }
        *request.headers_mut() = head.headers;

        let origin = request.url().origin();
        let too_slow = async {
            let Some(patience) = self.options.first_byte_timeout else { return std::future::pending().await };
            let _sent_or_abandoned = sent.await;
            tokio::time::sleep(patience).await;
        };
        let response = tokio::select! {
            response = self.client()?.execute(request) => response,
            () = too_slow => return Err(Error::ConnectionReadTimeout),
        };
        let response = response.map_err(|cause| {
            let (error, advice) = error::translate(cause);
            if let Some(advice) = advice {
                self.grants.complain(
                    &self.clock,
                    format!("a request to {} failed: {advice}", origin.ascii_serialization()),
                    EventKind::warning,
                );
            }
            error
        })?;
        Ok(http::Response::from(response)
            .map(|body| self.downloads.open(body, self.options.between_bytes_timeout).boxed_unsync()))
    }

    fn client(&self) -> Result<Client, Error> {
        let (mut clients, timeout) = (self.grants.http.0.lock(), self.options.connect_timeout);
        if let Some((_, client)) = clients.iter().find(|(its_timeout, _)| *its_timeout == timeout) {
            return Ok(client.clone());
        }
        let builder = self
            .grants
            .trust
            .http_client()
            .map_err(|_| Error::TlsProtocolError)?
            .redirect(reqwest::redirect::Policy::none())
            .pool_idle_timeout(IDLE_TIMEOUT);
        let builder = timeout.into_iter().fold(builder, reqwest::ClientBuilder::connect_timeout);
        let client = builder.build().map_err(|error| Error::InternalError(Some(error.to_string())))?;
        clients.truncate(MAX_CLIENTS - 1);
        clients.push((timeout, client.clone()));
        Ok(client)
    }
}
