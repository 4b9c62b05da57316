//! A connection to one Redis server. The `redis` crate takes no certificate verifier, so the stream is opened here.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster_async::Connect;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, Pipeline, RedisFuture, RedisResult,
    Value,
};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Duration, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::tls::Trust;

/// Short, so that a silent server leaves time for the next in a list.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Node {
    pub connection: MultiplexedConnection,
    _driver: Arc<AbortOnDropHandle<()>>,
}

impl Node {
    pub async fn open(server: &ConnectionInfo, config: AsyncConnectionConfig) -> RedisResult<Self> {
        let connect = async {
            match server.addr() {
                ConnectionAddr::Tcp(host, port) => Self::log_in(server, dial(host, *port).await?, config).await,
                ConnectionAddr::TcpTls { host, port, .. } => {
                    let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                    let tls = tokio::task::spawn_blocking(tls_config).await.map_err(io::Error::other)?;
                    let connector = TlsConnector::from(Arc::new(tls.map_err(io::Error::other)?));
                    Self::log_in(server, connector.connect(name, dial(host, *port).await?).await?, config).await
                }
                ConnectionAddr::Unix(path) => Self::log_in(server, UnixStream::connect(path).await?, config).await,
                other => Err(io::Error::other(format!("cannot connect to {other}")).into()),
            }
        };
        timeout(CONNECT_TIMEOUT, connect).await.map_err(io::Error::from)?
    }

    async fn log_in(
        server: &ConnectionInfo,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        config: AsyncConnectionConfig,
    ) -> RedisResult<Self> {
        let (connection, driver) =
            MultiplexedConnection::new_with_config(server.redis_settings(), stream, config).await?;
        Ok(Self { connection, _driver: Arc::new(AbortOnDropHandle::new(tokio::spawn(driver))) })
    }
}

async fn dial(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// It reads files.
fn tls_config() -> anyhow::Result<ClientConfig> {
    Ok(Trust::new(std::env::var_os("SSL_CERT_FILE").map(PathBuf::from).as_deref())?.socket_config()?)
}

impl Connect for Node {
    fn connect_with_config<'a, T>(server: T, config: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        Box::pin(async move { Self::open(&server.into_connection_info()?, config).await })
    }
}

impl ConnectionLike for Node {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        self.connection.req_packed_command(command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.connection.req_packed_commands(commands, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.connection.get_db()
    }
}
