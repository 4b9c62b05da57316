//! Accepts connections, within limits, and lets those in flight finish when the host stops.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::{AdminState, api, discovery, metrics, page, probes};
use crate::background::Background;
use crate::event::{Emitter, EventKind};

const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// For sending a request's head, and for sitting idle before it.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a response may make no progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Server {
    listener: TcpListener,
    data_dir: PathBuf,
}

impl Server {
    pub async fn bind(address: SocketAddr, data_dir: PathBuf) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose another address or port for listen"))?;
        Ok(Self { listener, data_dir })
    }

    pub fn start(self, admin: &Arc<AdminState>, events: &Emitter, background: &Background) -> anyhow::Result<()> {
        let address = self.listener.local_addr()?;
        let mut routes = probes::routes().merge(metrics::routes());
        match discovery::host_token(&self.data_dir) {
            Ok(token) => routes = routes.merge(api::routes(&token)).merge(page::routes()),
            Err(error) => events.emit(EventKind::warning(format!("serving only probes and metrics: {error:#}"))),
        }
        let routes = routes.layer(axum::middleware::map_response(harden)).with_state(admin.clone());
        let announcement = discovery::announce(&self.data_dir, address);
        events.emit(EventKind::Listening { address: address.to_string() });

        background.spawn(admin.feed.clone().ration());
        let (tasks, connections) = (background.clone(), admin.connections.clone());
        background.spawn_awaited(async move {
            tokio::select! {
                () = accept(self.listener, routes, &tasks, connections) => {}
                () = tasks.closing() => drop(announcement),
            }
        });
        Ok(())
    }
}

async fn accept(listener: TcpListener, routes: Router, background: &Background, connections: TaskTracker) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((socket, _)) => {
                let connection = connections.track_future(serve(socket, routes.clone(), background.clone()));
                background.spawn_awaited(async move {
                    connection.await;
                    drop(place);
                });
            }
            // Out of descriptors, most likely. Trying again at once would spin.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(socket: TcpStream, routes: Router, background: Background) {
    let _best_effort = socket.set_nodelay(true);
    let _best_effort = rustix::net::sockopt::set_tcp_user_timeout(&socket, STALL_TIMEOUT.as_millis() as u32);
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
    let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes)));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = background.closing() => connection.as_mut().graceful_shutdown(),
    }
    let _the_clients_problem = connection.await;
}

/// There are no CORS headers, so other origins cannot read. These keep them from embedding or sniffing.
async fn harden(mut response: Response) -> Response {
    let policy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                  base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (header::HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
