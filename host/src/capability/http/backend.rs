//! Where requests go once they are allowed.

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Body, Client, Request};
use wasmtime_wasi_http::Error;

use super::error::{SendError, translate};
use crate::threads::ThreadShare;
use crate::tls::Trust;

/// Below the keep-alive limits of most servers and load balancers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CLIENTS: usize = 4;

#[async_trait]
pub trait HttpBackend: Send + Sync {
    async fn send(
        &self,
        request: Request,
        connect_timeout: Option<Duration>,
    ) -> Result<http::Response<Body>, SendError>;
}

/// The network, through a loop's own connection pools.
pub struct LiveHttp {
    trust: Trust,
    threads: ThreadShare,
    /// One for each connect timeout, which reqwest fixes for a whole client.
    clients: Mutex<Vec<(Option<Duration>, Client)>>,
}

#[async_trait]
impl HttpBackend for LiveHttp {
    async fn send(
        &self,
        request: Request,
        connect_timeout: Option<Duration>,
    ) -> Result<http::Response<Body>, SendError> {
        let unusable = |error| SendError { code: Error::InternalError(Some(format!("{error:#}"))), advice: None };
        Ok(self.client(connect_timeout).map_err(unusable)?.execute(request).await.map_err(translate)?.into())
    }
}

impl LiveHttp {
    pub fn new(trust: Trust, threads: ThreadShare) -> Self {
        Self { trust, threads, clients: Mutex::default() }
    }

    fn client(&self, timeout: Option<Duration>) -> anyhow::Result<Client> {
        let mut clients = self.clients.lock();
        if let Some((_, client)) = clients.iter().find(|(its_timeout, _)| *its_timeout == timeout) {
            return Ok(client.clone());
        }
        let builder = self.trust.http_client()?.dns_resolver(self.threads.clone());
        let builder = builder.redirect(reqwest::redirect::Policy::none()).pool_idle_timeout(IDLE_TIMEOUT);
        let client = timeout.into_iter().fold(builder, reqwest::ClientBuilder::connect_timeout).build()?;
        clients.truncate(MAX_CLIENTS - 1);
        clients.push((timeout, client.clone()));
        Ok(client)
    }
}

impl Resolve for ThreadShare {
    fn resolve(&self, name: Name) -> Resolving {
        let threads = self.clone();
        Box::pin(async move { Ok(Box::new(threads.look_up(name.as_str(), 0).await?.into_iter()) as Addrs) })
    }
}
