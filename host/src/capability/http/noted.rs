//! A request and its response, as they go into a recording.

use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use wasmtime_wasi_http::Error;

use super::faults::fault_of;
use crate::recording::{MAX_BYTES, Note, Recorder};
use crate::scenario::{Data, Headers, HttpAnswer, HttpFault};

#[derive(Clone)]
pub struct NotedRequest(Note<HttpAnswer>);

/// A request's body. It is kept only if it is whole, and a recording without it matches any.
pub struct NotedUpload {
    note: Note<HttpAnswer>,
    sent: Vec<u8>,
    length: Option<usize>,
}

impl NotedRequest {
    pub fn open(recorder: &Arc<Recorder>, head: &http::request::Parts) -> Option<Self> {
        let request = format!("{} {}", head.method, head.uri);
        let bytes = request.len() + size_of_headers(&head.headers);
        let call = || HttpAnswer {
            request,
            sent_headers: Headers(head.headers.clone()),
            fault: Some(HttpFault::Silence),
            ..HttpAnswer::default()
        };
        recorder.open(|scenario| &mut scenario.http, bytes, call).map(Self)
    }

    pub fn upload(&self, headers: &HeaderMap) -> NotedUpload {
        let length = headers.get(http::header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        NotedUpload { note: self.0.clone(), sent: Vec::new(), length }
    }

    pub fn answered<B>(&self, outcome: &Result<http::Response<B>, Error>) {
        let after = self.0.waited();
        self.0.update(outcome.as_ref().map_or(0, |response| size_of_headers(response.headers())), |call| {
            call.after = after;
            match outcome {
                Ok(response) => {
                    call.status = Some(response.status().as_u16());
                    call.headers = Headers(response.headers().clone());
                    call.fault = Some(HttpFault::Unread);
                }
                Err(error) => {
                    let (fault, message) = fault_of(error);
                    call.fault = Some(fault);
                    call.message = message;
                }
            }
        });
    }

    /// Notes what came of asking for more of the response's body.
    pub fn polled<E>(&self, polled: &Poll<Option<Result<Frame<Bytes>, E>>>) {
        let data = if let Poll::Ready(Some(Ok(frame))) = polled { frame.data_ref() } else { None };
        self.0.update(data.map_or(0, Bytes::len), |call| {
            call.fault = match polled {
                Poll::Pending => Some(HttpFault::Silence),
                Poll::Ready(None) => None,
                Poll::Ready(Some(Err(_))) => Some(HttpFault::Incomplete),
                Poll::Ready(Some(Ok(frame))) => {
                    call.body.0.extend_from_slice(data.map_or(&[], |data| data));
                    call.trailers.0.extend(frame.trailers_ref().cloned().unwrap_or_default());
                    frame.is_data().then_some(HttpFault::Unread)
                }
            };
        });
    }
}

impl NotedUpload {
    /// `None` is the body's end. It gives itself back while more is to come.
    pub fn add(mut self, data: Option<&[u8]>) -> Option<Self> {
        self.sent.extend_from_slice(data.unwrap_or_default());
        if data.is_some() && Some(self.sent.len()) != self.length {
            return (self.sent.len() <= MAX_BYTES / 4).then_some(self);
        }
        self.note.update(self.sent.len(), |call| call.sent = Some(Data(self.sent)));
        None
    }
}

fn size_of_headers(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
}
