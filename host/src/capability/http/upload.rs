//! A request's body, on its way from the plugin to the client.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use wasmtime_wasi_http::{Error, WasiBody};

use super::noted::NotedUpload;
use crate::capability::scope::Scope;

pub struct Upload {
    /// `None` once it has ended. The lock only makes it `Sync`, as reqwest demands.
    rest: Mutex<Option<WasiBody>>,
    peeked: Option<Result<Frame<Bytes>, Error>>,
    scope: Scope,
    sent: Option<oneshot::Sender<()>>,
    pub noted: Option<NotedUpload>,
}

impl Upload {
    /// The receiver completes when the client has finished with the body.
    pub fn new(body: WasiBody, scope: Scope) -> (Self, oneshot::Receiver<()>) {
        let (sent, receiver) = oneshot::channel();
        (Self { rest: Mutex::new(Some(body)), peeked: None, scope, sent: Some(sent), noted: None }, receiver)
    }

    /// Clients such as wstd open a body for every request, and only then finish it with nothing in it.
    pub async fn is_empty(&mut self) -> bool {
        self.peeked = self.frame().await;
        self.peeked.is_none()
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        if let Some(first) = self.peeked.take() {
            return Poll::Ready(Some(first));
        }
        let Some(rest) = self.rest.get_mut() else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(rest).poll_frame(cx));
        self.noted = self.noted.take().and_then(|noted| match &frame {
            Some(Ok(frame)) => noted.add(frame.data_ref().map(|data| &data[..])),
            Some(Err(_)) => None,
            None => noted.add(None),
        });
        if frame.is_none() {
            *self.rest.get_mut() = None;
            self.sent = None;
        }
        Poll::Ready(frame)
    }
}

/// The client drops a body once it has all the bytes that it expects. A plugin that has yet to flush
/// would take that for a broken connection, so the rest is read and thrown away.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut rest) = self.rest.get_mut().take() {
            let drain = self.scope.bound(async move { while let Some(Ok(_)) = rest.frame().await {} });
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(drain);
            }
        }
    }
}
