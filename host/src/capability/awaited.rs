//! What a plugin can be waiting for, in words that show no query string, parameter or secret.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, InputStream, OutputStream, Pollable, StreamResult};

use super::InstanceContext;
use crate::clock::Moment;
use crate::postgres::without_strings;
use crate::scenario::pattern::on_one_line;
use crate::supervisor::Subject;
use crate::text::Rounded;

const SHOWN_BYTES: usize = 500;

#[derive(Clone)]
pub enum Awaited {
    Response(http::Method, http::Uri),
    Body(http::Method, http::Uri),
    Statement(Arc<str>),
    Name(String),
    Connection(SocketAddr),
    Socket(SocketAddr),
    File(PathBuf),
    State,
    Log,
    Sleep(Option<Duration>),
}

struct Described(Awaited, Arc<InstanceContext>);

/// While it lives, its subject counts as waited for.
pub struct Wait(Arc<InstanceContext>, u64);

/// A stream that says what it is whenever it is waited for.
pub struct Named<S> {
    stream: S,
    awaited: Awaited,
    instance: Arc<InstanceContext>,
}

impl InstanceContext {
    pub async fn wait_for_log(self: &Arc<Self>) {
        self.awaiting(|| Awaited::Log, self.clock.events().pace()).await;
    }

    pub fn begin_wait(self: &Arc<Self>, since: Moment, awaited: Awaited) -> Wait {
        Wait(self.clone(), self.clock.waits.open(since, Arc::new(Described(awaited, self.clone()))))
    }

    /// Work that is done at once pays nothing for this.
    pub async fn awaiting<T>(self: &Arc<Self>, awaited: impl Fn() -> Awaited, work: impl Future<Output = T>) -> T {
        self.awaiting_since(None, awaited, work).await
    }

    /// For what may have been waited for in several polls.
    pub async fn awaiting_since<T>(
        self: &Arc<Self>,
        since: Option<Moment>,
        awaited: impl Fn() -> Awaited,
        work: impl Future<Output = T>,
    ) -> T {
        let (mut work, mut wait) = (pin!(work), None);
        std::future::poll_fn(|cx| {
            let polled = work.as_mut().poll(cx);
            if polled.is_pending() {
                wait.get_or_insert_with(|| self.begin_wait(since.unwrap_or_else(Moment::now), awaited()));
            }
            polled
        })
        .await
    }

    pub fn named<S>(self: &Arc<Self>, awaited: Awaited, stream: S) -> Box<Named<S>> {
        Box::new(Named { stream, awaited, instance: self.clone() })
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.clock.waits.close(self.1);
    }
}

/// The origin and the path.
pub fn without_query(uri: &http::Uri) -> String {
    format!(
        "{}://{}{}",
        uri.scheme_str().unwrap_or_default(),
        uri.authority().map_or("", |authority| authority.as_str()),
        uri.path()
    )
}

impl Subject for Described {
    fn is_sleep(&self) -> bool {
        matches!(self.0, Awaited::Sleep(_))
    }
}

impl fmt::Display for Described {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |text: &str| {
            let text = on_one_line(&self.1.without_secrets(text));
            let end = text.floor_char_boundary(SHOWN_BYTES);
            format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
        };
        match &self.0 {
            Awaited::Response(method, uri) => write!(f, "{method} {}", shown(&without_query(uri))),
            Awaited::Body(method, uri) => write!(f, "more of the response to {method} {}", shown(&without_query(uri))),
            Awaited::Statement(sql) => write!(f, "the statement `{}`", shown(&without_strings(sql))),
            Awaited::Name(name) => write!(f, "the look-up of {}", shown(name)),
            Awaited::Connection(address) => write!(f, "a connection to {address}"),
            Awaited::Socket(address) => write!(f, "the socket to {address}"),
            Awaited::File(path) => write!(f, "the file {}", shown(&path.to_string_lossy())),
            Awaited::State => f.write_str("the state's store"),
            Awaited::Log => f.write_str("the log's reader"),
            Awaited::Sleep(Some(length)) => write!(f, "a sleep of {}", Rounded(*length)),
            Awaited::Sleep(None) => f.write_str("a sleep"),
        }
    }
}

#[async_trait]
impl<S: Pollable> Pollable for Named<S> {
    async fn ready(&mut self) {
        let Self { stream, awaited, instance } = self;
        instance.awaiting(|| awaited.clone(), stream.ready()).await;
    }
}

#[async_trait]
impl InputStream for Named<DynInputStream> {
    fn read(&mut self, most: usize) -> StreamResult<Bytes> {
        self.stream.read(most)
    }

    async fn blocking_read(&mut self, most: usize) -> StreamResult<Bytes> {
        let Self { stream, awaited, instance } = self;
        instance.awaiting(|| awaited.clone(), stream.blocking_read(most)).await
    }

    async fn cancel(&mut self) {
        self.stream.cancel().await;
    }
}

#[async_trait]
impl OutputStream for Named<DynOutputStream> {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.stream.flush()
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        self.stream.check_write()
    }

    async fn blocking_write_and_flush(&mut self, bytes: Bytes) -> StreamResult<()> {
        let Self { stream, awaited, instance } = self;
        instance.awaiting(|| awaited.clone(), stream.blocking_write_and_flush(bytes)).await
    }

    async fn cancel(&mut self) {
        let Self { stream, awaited, instance } = self;
        instance.awaiting(|| awaited.clone(), stream.cancel()).await;
    }
}
