//! Where requests go once they are allowed.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use reqwest::Body;
use wasmtime_wasi_http::Error;

use super::connector::{Connector, PROXIES, WasUsed};
use super::error::{SendError, translate};
use crate::threads::ThreadShare;
use crate::tls::Trust;

/// Node and Apache close a connection after five seconds, and a POST that meets that cannot be repeated.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// An HTTP/2 connection that is silent for this long gets a ping, and as long again to answer it.
const PING_PERIOD: Duration = Duration::from_secs(10);
const MAX_CLIENTS: usize = 4;

type Pool = Client<Connector, Body>;

#[async_trait]
pub trait HttpBackend: Send + Sync {
    async fn send(
        &self,
        request: Request<Option<Body>>,
        connect_timeout: Option<Duration>,
    ) -> Result<Response<Body>, SendError>;
}

/// The network, through a loop's own connection pools.
pub struct LiveHttp {
    trust: Trust,
    threads: ThreadShare,
    /// One for each connect timeout, which is fixed for a whole client.
    clients: Mutex<Vec<(Option<Duration>, Pool)>>,
}

/// The connection of a request that is under way. Unless it answers, it is not used again.
struct Attempt {
    connection: CaptureConnection,
    has_answered: bool,
}

#[async_trait]
impl HttpBackend for LiveHttp {
    async fn send(
        &self,
        request: Request<Option<Body>>,
        connect_timeout: Option<Duration>,
    ) -> Result<Response<Body>, SendError> {
        let unusable = |error| SendError { code: Error::InternalError(Some(format!("{error:#}"))), advice: None };
        let (client, (mut head, mut body)) = (self.client(connect_timeout).map_err(unusable)?, request.into_parts());
        if head.uri.scheme() == Some(&http::uri::Scheme::HTTP) {
            let login = PROXIES.intercept(&head.uri).and_then(|proxy| proxy.basic_auth().cloned());
            head.headers.extend(login.map(|login| (PROXY_AUTHORIZATION, login)));
        }
        let is_repeatable = head.method.is_idempotent() && body.is_none();
        // Each failure uses up one of the pool's old connections, so this ends.
        loop {
            let mut request = Request::from_parts(head.clone(), body.take().unwrap_or_default());
            let mut attempt = Attempt { connection: capture_connection(&mut request), has_answered: false };
            match client.request(request).await {
                Ok(response) => {
                    attempt.has_answered = true;
                    response.extensions().get::<WasUsed>().into_iter().for_each(|used| used.0.store(true, Relaxed));
                    return Ok(response.map(Body::wrap));
                }
                Err(error) if is_repeatable && !error.is_connect() && attempt.was_on_old_connection() => {}
                Err(error) => return Err(translate(error)),
            }
        }
    }
}

impl LiveHttp {
    pub fn new(trust: Trust, threads: ThreadShare) -> Self {
        Self { trust, threads, clients: Mutex::default() }
    }

    fn client(&self, timeout: Option<Duration>) -> anyhow::Result<Pool> {
        let mut clients = self.clients.lock();
        if let Some((_, client)) = clients.iter().find(|(its_timeout, _)| *its_timeout == timeout) {
            return Ok(client.clone());
        }
        let client = Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http2_keep_alive_interval(PING_PERIOD)
            .http2_keep_alive_timeout(PING_PERIOD)
            .build(Connector::new(self.trust.https_config()?, self.threads.clone(), timeout));
        clients.truncate(MAX_CLIENTS - 1);
        clients.insert(0, (timeout, client.clone()));
        Ok(client)
    }
}

impl Attempt {
    fn was_on_old_connection(&self) -> bool {
        let mut extras = http::Extensions::new();
        self.connection.connection_metadata().iter().for_each(|connected| connected.get_extras(&mut extras));
        extras.get::<WasUsed>().is_some_and(|used| used.0.load(Relaxed))
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.has_answered {
            self.connection.connection_metadata().iter().for_each(|connected| connected.poison());
        }
    }
}
