//! Opens connections, directly or through the proxy that the environment names.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use rustls::ClientConfig;
use tower_service::Service;

use super::error::NameNotFound;
use crate::threads::ThreadShare;

/// How long a peer may leave data or probes unacknowledged.
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(30);

pub static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone)]
pub struct Connector {
    tcp: HttpConnector<Resolver>,
    tls: Arc<ClientConfig>,
    timeout: Duration,
}

/// Set once a connection has carried a response.
#[derive(Clone, Default)]
pub struct WasUsed(pub Arc<AtomicBool>);

pub struct HttpStream {
    io: Box<dyn Io>,
    /// It leads to a proxy, which wants whole URLs.
    is_forwarded: bool,
    was_used: WasUsed,
}

trait Io: Read + Write + Connection + Unpin + Send {}
impl<T: Read + Write + Connection + Unpin + Send> Io for T {}

#[derive(Clone)]
struct Resolver(ThreadShare);

impl Connector {
    pub fn new(tls: ClientConfig, threads: ThreadShare, timeout: Option<Duration>) -> Self {
        let mut tcp = HttpConnector::new_with_resolver(Resolver(threads));
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(timeout);
        tcp.set_keepalive(Some(ACKNOWLEDGE_TIMEOUT / 2));
        tcp.set_keepalive_interval(Some(ACKNOWLEDGE_TIMEOUT / 2));
        tcp.set_tcp_user_timeout(Some(ACKNOWLEDGE_TIMEOUT));
        Self { tcp, tls: Arc::new(tls), timeout: timeout.unwrap_or(Duration::MAX) }
    }

    async fn connect(self, destination: Uri) -> Result<HttpStream, BoxError> {
        let link = |io, is_forwarded| HttpStream { io, is_forwarded, was_used: WasUsed::default() };
        let Some(proxy) = PROXIES.intercept(&destination) else {
            return Ok(link(Box::new(HttpsConnector::from((self.tcp, self.tls)).call(destination).await?), false));
        };
        let mut http1_only = ClientConfig::clone(&self.tls);
        http1_only.alpn_protocols.clear();
        let mut to_proxy = HttpsConnector::from((self.tcp, http1_only));
        if destination.scheme() == Some(&http::uri::Scheme::HTTP) {
            return Ok(link(Box::new(to_proxy.call(proxy.uri().clone()).await?), true));
        }
        let tunnel =
            proxy.basic_auth().cloned().into_iter().fold(Tunnel::new(proxy.uri().clone(), to_proxy), Tunnel::with_auth);
        Ok(link(Box::new(HttpsConnector::from((tunnel, self.tls)).call(destination).await?), false))
    }
}

impl Service<Uri> for Connector {
    type Response = HttpStream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<HttpStream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, destination: Uri) -> Self::Future {
        let connect = tokio::time::timeout(self.timeout, self.clone().connect(destination));
        Box::pin(async { connect.await.map_err(io::Error::from)? })
    }
}

impl Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = NameNotFound;
    type Future = BoxFuture<'static, Result<Self::Response, NameNotFound>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), NameNotFound>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let threads = self.0.clone();
        Box::pin(async move { threads.look_up(name.as_str(), 0).await.map(Vec::into_iter).map_err(|_| NameNotFound) })
    }
}

impl Connection for HttpStream {
    fn connected(&self) -> Connected {
        self.io.connected().proxy(self.is_forwarded).extra(self.was_used.clone())
    }
}

impl Read for HttpStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl Write for HttpStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
