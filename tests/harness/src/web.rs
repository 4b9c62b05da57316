//! A web server that reports what it is asked, and can misbehave.
//!
//! | path | answer |
//! |---|---|
//! | `/silent`, `/item/7` | none, ever |
//! | `/drip` | a byte every 100 ms, for ever |
//! | `/big/N` | N chunks of 64 KiB; the second half waits for [`Web::release`] |
//! | `/zeros/N` | N chunks of 64 KiB, at once |
//! | `/redirect?URL` | 302 |
//! | `/size` | the size of the request's body |
//! | anything else | what [`Web::answer`] queued for it, or else the request's body or `hello` |

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, Method, Response};
use futures_util::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Barrier, Notify};

use crate::{Authority, PATIENCE};

pub struct Web {
    pub port: u16,
    /// Its origin.
    pub url: String,
    shared: Arc<Shared>,
    hits: mpsc::Receiver<Hit>,
    _runtime: tokio::runtime::Runtime,
}

/// A request, or with the target `closed` the end of a connection.
#[derive(Clone, Debug)]
pub struct Hit {
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub at: Instant,
}

struct Shared {
    hits: mpsc::Sender<Hit>,
    connections: AtomicUsize,
    answers: Mutex<HashMap<String, VecDeque<Response<String>>>>,
    release: Notify,
    /// `/meet` answers once three requests are waiting.
    meeting: Barrier,
}

impl Web {
    pub fn start() -> Self {
        Self::serve(None)
    }

    pub fn start_tls(authority: &Authority) -> Self {
        Self::start_tls_with(authority, "http/1.1")
    }

    /// `protocol` is what it offers by ALPN, such as `h2`.
    pub fn start_tls_with(authority: &Authority, protocol: &str) -> Self {
        let (certificate, key) = (
            CertificateDer::from_pem_file(authority.certificate_file()),
            PrivateKeyDer::from_pem_file(authority.key_file()),
        );
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.unwrap()], key.unwrap());
        let mut config = config.unwrap();
        config.alpn_protocols = vec![protocol.into()];
        Self::serve(Some(Arc::new(config).into()))
    }

    /// Queues one answer for a path and query.
    pub fn answer(&self, target: &str, status: u16, headers: &[(&str, &str)], body: &str) {
        let response = headers
            .iter()
            .fold(Response::builder().status(status), |response, (name, value)| response.header(*name, *value));
        self.shared
            .answers
            .lock()
            .unwrap()
            .entry(target.into())
            .or_default()
            .push_back(response.body(body.into()).unwrap());
    }

    pub fn release(&self) {
        self.shared.release.notify_one();
    }

    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::SeqCst)
    }

    /// Waits for the next hit on this target.
    #[track_caller]
    pub fn hit(&self, target: &str) -> Hit {
        let found = std::iter::from_fn(|| self.hits.recv_timeout(PATIENCE).ok()).find(|hit| hit.target == target);
        found.unwrap_or_else(|| panic!("no hit on {target}"))
    }

    /// The requests that have come and not been waited for.
    pub fn requests(&self) -> Vec<Hit> {
        self.hits.try_iter().filter(|hit| hit.target != "closed").collect()
    }

    fn serve(tls: Option<tokio_rustls::TlsAcceptor>) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = if tls.is_some() { format!("https://localhost:{port}") } else { format!("http://127.0.0.1:{port}") };
        let (sender, hits) = mpsc::channel();
        let shared = Arc::new(Shared {
            hits: sender,
            connections: 0.into(),
            answers: Mutex::default(),
            release: Notify::new(),
            meeting: Barrier::new(3),
        });
        let state = shared.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                state.connections.fetch_add(1, Ordering::SeqCst);
                socket.set_nodelay(true).unwrap();
                let (state, tls) = (state.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        None => converse(state, socket).await,
                        Some(tls) => {
                            if let Ok(socket) = tls.accept(socket).await {
                                converse(state, socket).await;
                            }
                        }
                    }
                });
            }
        });
        Self { port, url, shared, hits, _runtime: runtime }
    }
}

async fn converse(shared: Arc<Shared>, socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
    let service = hyper::service::service_fn(|request: Request<_>| respond(shared.clone(), request.map(Body::new)));
    let server = hyper_util::server::conn::auto::Builder::new(hyper_util::rt::TokioExecutor::new());
    let _clients_may_hang_up = server.serve_connection_with_upgrades(TokioIo::new(socket), service).await;
    let _test_is_over = shared.hits.send(Hit {
        target: "closed".into(),
        headers: HeaderMap::new(),
        body: Bytes::new(),
        at: Instant::now(),
    });
}

async fn respond(shared: Arc<Shared>, mut request: Request) -> Result<Response<Body>, axum::Error> {
    let (target, headers, at) = (request.uri().to_string(), request.headers().clone(), Instant::now());
    if request.method() == Method::CONNECT {
        tokio::spawn(tunnel(hyper::upgrade::on(&mut request), request.uri().port_u16().unwrap()));
    }
    let method = request.method().clone();
    let body = axum::body::to_bytes(request.into_body(), usize::MAX).await?;
    let _test_is_over =
        shared.hits.send(Hit { target: target.clone(), headers: headers.clone(), body: body.clone(), at });
    if let Some(answer) = shared.answers.lock().unwrap().get_mut(&target).and_then(VecDeque::pop_front) {
        return Ok(answer.map(Body::from));
    }
    if let Some(location) = target.strip_prefix("/redirect?") {
        return Ok(Response::builder().status(302).header("location", location).body(Body::empty()).unwrap());
    }
    if target == "/gzipped" {
        return Ok(Response::builder().header("content-encoding", "gzip").body(body.into()).unwrap());
    }
    if let Some(chunks) = target.strip_prefix("/zeros/") {
        let chunks = std::iter::repeat_n(Bytes::from(vec![0; 1 << 16]), chunks.parse().unwrap());
        return Ok(Response::new(Body::from_stream(stream::iter(chunks.map(Ok::<_, !>)))));
    }
    if target == "/meet" {
        shared.meeting.wait().await;
    }
    Ok(Response::new(match (&*target, target.strip_prefix("/big/")) {
        ("/silent" | "/item/7", _) => std::future::pending().await,
        ("/drip", _) => Body::from_stream(
            stream::repeat(())
                .then(async |()| Ok::<_, !>((tokio::time::sleep(Duration::from_millis(100)).await, ".").1)),
        ),
        ("/head", _) => {
            let lines = headers.iter().map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap_or("?")));
            format!("{method}\n{}", lines.collect::<String>()).into()
        }
        ("/orders", _) => r#"[{"id": 1, "total": "19.90"}, {"id": 2, "total": "0.10"}]"#.into(),
        ("/broken", _) => Body::from_stream(stream::iter([Ok("part"), Err("broken")]).then(async |part| {
            tokio::task::yield_now().await;
            part
        })),
        ("/size", _) => body.len().to_string().into(),
        (_, Some(chunks)) => big(shared, chunks.parse().unwrap()),
        _ if !target.contains('/') => Body::empty(),
        _ if body.is_empty() => "hello".into(),
        _ => body.into(),
    }))
}

fn big(shared: Arc<Shared>, chunks: usize) -> Body {
    Body::from_stream(stream::iter(0..chunks).then(move |index| {
        let shared = shared.clone();
        async move {
            if index == chunks / 2 {
                shared.release.notified().await;
            }
            Ok::<_, !>(vec![0u8; 1 << 16])
        }
    }))
}

/// Acts as a proxy, to loopback only.
async fn tunnel(upgrade: hyper::upgrade::OnUpgrade, port: u16) {
    if let (Ok(near), Ok(mut far)) = (upgrade.await, TcpStream::connect(("127.0.0.1", port)).await) {
        let _either_may_hang_up = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut far).await;
    }
}
