//! Reaching a server and logging in.

use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use anyhow::bail;
use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, Empty, ReadBuf, empty};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::CancelToken;
use tokio_postgres::config::{self, Host, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::target::{SslMode, Target};
use crate::threads::ThreadShare;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

/// One server of a URL.
#[derive(Clone)]
pub struct Server {
    host: Host,
    port: u16,
    ssl_mode: SslMode,
    tls: MakeRustlsConnect,
    threads: ThreadShare,
}

pub struct Login {
    pub socket: Box<dyn Socket>,
    pub cancel: CancelToken,
    pub iso_dates: bool,
    /// From version 14 on, a server says unasked whether it takes writes.
    pub says_writable: bool,
}

impl Server {
    pub fn all_of(target: &Target, threads: &ThreadShare) -> Result<Vec<Self>, rustls::Error> {
        let tls = MakeRustlsConnect::new(super::verify::client_config(target)?);
        let ports = target.config.get_ports();
        let server = |(index, host): (usize, &Host)| Self {
            host: host.clone(),
            port: ports.get(index).or(ports.first()).copied().unwrap_or(5432),
            ssl_mode: target.ssl_mode,
            tls: tls.clone(),
            threads: threads.clone(),
        };
        Ok(target.config.get_hosts().iter().enumerate().map(server).collect())
    }

    pub async fn log_in(&self, target: &Target, application_name: &str) -> anyhow::Result<Login> {
        let (mut socket, binding) = self.open().await?;
        let mut config = target.config.clone();
        // The driver takes the socket for one that it has secured itself, and only borrows it.
        config
            .application_name(application_name)
            .ssl_mode(config::SslMode::Require)
            .ssl_negotiation(SslNegotiation::Direct);
        let (client, connection) = config.connect_raw(empty(), Lent::new(&mut socket, binding)).await?;
        let iso_dates = connection.parameter("DateStyle").is_some_and(|style| style.starts_with("ISO"));
        let is_off = |name| connection.parameter(name) == Some("off");
        let says_writable = is_off("in_hot_standby") && is_off("default_transaction_read_only");
        drop(connection);
        Ok(Login { socket, cancel: client.cancel_token(), iso_dates, says_writable })
    }

    /// Asks the server to cancel a session's statement, and waits until it has taken that in.
    pub async fn cancel(&self, token: &CancelToken) -> anyhow::Result<()> {
        let (mut socket, _) = self.open().await?;
        token.cancel_query_raw(empty(), Lent::new(&mut socket, None)).await?;
        socket.read_u8().await.ok();
        Ok(())
    }

    async fn open(&self) -> anyhow::Result<(Box<dyn Socket>, Option<ChannelBinding>)> {
        let name = match &self.host {
            Host::Unix(folder) => {
                return Ok((
                    Box::new(UnixStream::connect(folder.join(format!(".s.PGSQL.{}", self.port))).await?),
                    None,
                ));
            }
            Host::Tcp(name) => name,
        };
        let mut socket = TcpStream::connect(&self.threads.look_up(name, self.port).await?[..]).await?;
        socket.set_nodelay(true)?;
        if self.ssl_mode != SslMode::Disable {
            let mut request = BytesMut::new();
            frontend::ssl_request(&mut request);
            socket.write_all(&request).await?;
            if socket.read_u8().await? == b'S' {
                let secured =
                    MakeTlsConnect::<TcpStream>::make_tls_connect(&mut self.tls.clone(), name)?.connect(socket).await?;
                let binding = secured.channel_binding();
                return Ok((Box::new(secured), Some(binding)));
            }
            if self.ssl_mode >= SslMode::Require {
                bail!("the server does not offer TLS, which the URL's sslmode requires");
            }
        }
        Ok((Box::new(socket), None))
    }
}

struct Lent<'a> {
    socket: &'a mut Box<dyn Socket>,
    binding: parking_lot::Mutex<Option<ChannelBinding>>,
}

impl<'a> Lent<'a> {
    fn new(socket: &'a mut Box<dyn Socket>, binding: Option<ChannelBinding>) -> Self {
        Self { socket, binding: binding.into() }
    }
}

impl TlsConnect<Empty> for Lent<'_> {
    type Stream = Self;
    type Error = io::Error;
    type Future = Ready<io::Result<Self>>;

    fn connect(self, _: Empty) -> Self::Future {
        ready(Ok(self))
    }
}

impl TlsStream for Lent<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.lock().take().unwrap_or_else(ChannelBinding::none)
    }
}

impl AsyncRead for Lent<'_> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Lent<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    /// PgBouncer drops a cancel request whose sender hangs up before it has been passed on.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
