//! A response's body, which the host can close while the plugin still holds it.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame};
use parking_lot::Mutex;
use tokio::time::Sleep;
use wasmtime_wasi_http::Error;

use super::noted::NotedRequest;
use crate::capability::InstanceContext;
use crate::capability::awaited::{Awaited, Wait};
use crate::clock::Moment;

const UNREAD_FRAMES: usize = 4;

type Source = Mutex<Option<OpenBody>>;

struct OpenBody {
    body: reqwest::Body,
    /// Until the body has ended.
    noted: Option<NotedRequest>,
    waits: BodyWaits,
}

/// Says what a body is while the plugin waits for more of it.
pub struct BodyWaits {
    pub instance: Arc<InstanceContext>,
    pub awaited: Awaited,
    pub current: Option<Wait>,
}

/// The bodies that one iteration has opened.
#[derive(Clone, Default)]
pub struct Downloads(Arc<Mutex<Vec<Weak<Source>>>>);

pub struct Download {
    source: Arc<Source>,
    between_bytes: Option<Duration>,
    silence: Option<Pin<Box<Sleep>>>,
}

impl Downloads {
    pub fn open(
        &self,
        body: reqwest::Body,
        noted: Option<NotedRequest>,
        waits: BodyWaits,
        between_bytes: Option<Duration>,
    ) -> Download {
        let (source, mut all) = (Arc::new(Mutex::new(Some(OpenBody { body, noted, waits }))), self.0.lock());
        all.retain(|source| source.strong_count() > 0);
        all.push(Arc::downgrade(&source));
        Download { source, between_bytes, silence: None }
    }

    pub fn close_all(&self) {
        self.0.lock().drain(..).filter_map(|source| source.upgrade()).for_each(|source| *source.lock() = None);
    }
}

impl OpenBody {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        let BodyWaits { instance, awaited, current } = &mut self.waits;
        let wait = || current.take().unwrap_or_else(|| instance.begin_wait(Moment::now(), awaited.clone()));
        self.waits.current = polled.is_pending().then(wait);
        self.noted.iter().for_each(|noted| noted.polled(&polled));
        if matches!(polled, Poll::Ready(None | Some(Err(_)))) {
            self.noted = None;
        }
        polled
    }
}

/// A plugin that fails at a status seldom reads on, and the body often says why. So what has come of it is noted too.
impl Drop for OpenBody {
    fn drop(&mut self) {
        let Some(noted) = self.noted.take().filter(|_| self.waits.current.is_none()) else { return };
        for _ in 0..UNREAD_FRAMES {
            let polled = match self.body.is_end_stream() {
                true => Poll::Ready(None),
                false => Pin::new(&mut self.body).poll_frame(&mut Context::from_waker(Waker::noop())),
            };
            if polled.is_ready() {
                noted.polled(&polled);
            }
            if !matches!(polled, Poll::Ready(Some(Ok(_)))) {
                return;
            }
        }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let polled = self.source.lock().as_mut().map(|body| body.poll_frame(cx));
        match (polled, self.between_bytes) {
            (None, _) => Poll::Ready(Some(Err(Error::ConnectionTerminated))),
            (Some(Poll::Ready(frame)), _) => {
                self.silence = None;
                Poll::Ready(frame.map(|frame| frame.map_err(|_| Error::HttpResponseIncomplete)))
            }
            (Some(Poll::Pending), None) => Poll::Pending,
            (Some(Poll::Pending), Some(timeout)) => {
                ready!(self.silence.get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout))).as_mut().poll(cx));
                Poll::Ready(Some(Err(Error::ConnectionReadTimeout)))
            }
        }
    }
}
