//! Reaching one server, with or without TLS.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::login::{CancelKey, Login, Socket};
use super::target::{Host, SslMode, Target};
use crate::threads::ThreadShare;

/// One address of a target. It is looked up once, so that a cancel goes where its session is.
#[derive(Clone)]
pub struct Server {
    pub target: Arc<Target>,
    host: Host,
    pub address: Address,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(String),
}

pub struct Link {
    pub socket: Box<dyn Socket>,
    pub input: BytesMut,
    pub key: CancelKey,
    is_encrypted: bool,
}

impl Server {
    pub async fn all_of(target: &Arc<Target>, host: &Host, threads: &ThreadShare) -> std::io::Result<Vec<Self>> {
        let socket = |folder: &str| vec![Address::Unix(format!("{folder}/.s.PGSQL.{}", host.port))];
        let mut addresses = match (host.address, host.name.strip_prefix('@')) {
            (Some(address), _) => vec![Address::Tcp((address, host.port).into())],
            (None, Some(abstract_name)) => socket(&format!("\0{abstract_name}")),
            (None, None) if host.name.starts_with('/') => socket(&host.name),
            (None, None) => threads.look_up(&host.name, host.port).await?.into_iter().map(Address::Tcp).collect(),
        };
        if target.is_shuffled {
            fastrand::shuffle(&mut addresses);
        }
        Ok(addresses.into_iter().map(|address| Self { target: target.clone(), host: host.clone(), address }).collect())
    }

    /// Under `allow` and `prefer`, a server that refuses the first kind of connection is offered the other.
    pub async fn log_in(&self, application_name: &str) -> anyhow::Result<Link> {
        let (mode, mut is_encrypted) = (self.target.tls.mode, self.target.tls.mode >= SslMode::Prefer);
        let refusal = match self.attempt(&mut is_encrypted, application_name).await {
            Err(error) if !super::outage::is_away(&error) && matches!(self.address, Address::Tcp(_)) => error,
            outcome => return outcome,
        };
        match (mode, is_encrypted) {
            (SslMode::Allow, false) | (SslMode::Prefer, true) => {
                self.attempt(&mut !is_encrypted, application_name).await.map_err(|_| refusal)
            }
            _ => Err(refusal),
        }
    }

    /// Asks the server to cancel a session's statement, and waits until it has taken that in.
    pub async fn cancel(&self, link: &Link) -> anyhow::Result<()> {
        let (mut socket, _) = self.open(&mut link.is_encrypted.clone()).await?;
        let mut request = BytesMut::new();
        frontend::cancel_request(link.key.process, link.key.secret, &mut request);
        socket.write_all(&request).await?;
        socket.flush().await?;
        // PgBouncer drops a request whose sender hangs up before it has been passed on.
        socket.read_u8().await.ok();
        Ok(())
    }

    async fn attempt(&self, is_encrypted: &mut bool, application_name: &str) -> anyhow::Result<Link> {
        let (socket, end_point) = self.open(is_encrypted).await?;
        let mut login = Login { socket, end_point, target: &self.target, host: &self.host, input: BytesMut::new() };
        let key = login.run(application_name).await?;
        Ok(Link { socket: login.socket, input: login.input, key, is_encrypted: *is_encrypted })
    }

    /// Gives a socket and the hash of its certificate. It clears `is_encrypted` if the server has no TLS and need not.
    async fn open(&self, is_encrypted: &mut bool) -> anyhow::Result<(Box<dyn Socket>, Option<Vec<u8>>)> {
        let (address, tls) = match &self.address {
            Address::Unix(path) => return Ok((Box::new(UnixStream::connect(path).await?), None)),
            Address::Tcp(address) => (address, &self.target.tls),
        };
        let mut socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_user_timeout(self.target.tcp_user_timeout)?;
        self.target.keepalive.iter().try_for_each(|keepalive| SockRef::from(&socket).set_tcp_keepalive(keepalive))?;
        if *is_encrypted && !tls.is_direct {
            let mut request = BytesMut::new();
            frontend::ssl_request(&mut request);
            socket.write_all(&request).await?;
            match socket.read_u8().await? {
                b'S' => {}
                b'N' if tls.mode < SslMode::Require => *is_encrypted = false,
                b'N' => bail!("the server does not offer TLS, which sslmode requires"),
                // What it says before TLS cannot be trusted, so it is not shown.
                b'E' => return Err(std::io::Error::other("the server turned the connection away").into()),
                _ => bail!("the answer is not from Postgres; check the port"),
            }
        }
        if !*is_encrypted {
            return Ok((Box::new(socket), None));
        }
        let name = match ServerName::try_from(self.host.name.clone()) {
            Err(_) if tls.mode < SslMode::VerifyFull => address.ip().into(),
            name => name.context("sslmode=verify-full needs a host name to check")?,
        };
        let secured = tokio_rustls::TlsConnector::from(tls.config.clone()).connect(name, socket).await?;
        let session = secured.get_ref().1;
        ensure!(!tls.is_direct || session.alpn_protocol().is_some(), "the server does not take sslnegotiation=direct");
        let end_point = session.peer_certificates().and_then(|chain| crate::tls::verify::end_point(chain.first()?));
        Ok((Box::new(secured), end_point))
    }
}
