//! Answers requests from a scenario.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, Limited, StreamBody};
use reqwest::Body;
use wasmtime_wasi_http::Error;

use super::backend::HttpBackend;
use super::error::SendError;
use super::faults::error_of;
use crate::recording::without_credentials;
use crate::scenario::{Data, HttpAnswer, HttpFault, pattern, spelling};
use crate::script::{Answer, Script};
use crate::text::Rounded;

const MAX_SENT_BYTES: usize = 256 << 20;

pub struct ScriptedHttp(pub Arc<Script>);

#[async_trait]
impl HttpBackend for ScriptedHttp {
    async fn send(&self, request: Request<Option<Body>>, _: Option<Duration>) -> Result<Response<Body>, SendError> {
        let (head, body) = request.into_parts();
        let sent = Limited::new(body.unwrap_or_default(), MAX_SENT_BYTES).collect().await;
        let sent =
            Data(sent.map_err(|error| failure(Error::InternalError(Some(error.to_string()))))?.to_bytes().into());
        let request = format!("{} {}", head.method, head.uri);
        let exchange = self.exchange(&head, request.clone(), sent);
        if head.method.is_safe() { exchange.await } else { self.0.effect(&request, exchange).await }
    }
}

impl ScriptedHttp {
    async fn exchange(&self, head: &Parts, request: String, sent: Data) -> Result<Response<Body>, SendError> {
        let script = &self.0;
        let answer = script.answer(|answer| self.fits(answer, head, &request, &sent.0));
        script.note_request(request.clone(), sent.clone());
        let question =
            || HttpAnswer { request: request.clone(), sent: Some(sent.clone()), ..HttpAnswer::default() }.question();
        let Some(answer) = answer else { return script.stop_unanswered::<HttpAnswer, _>(question()).await };
        script.trace(|| (question(), describe(answer)));

        let status = answer.status.unwrap_or(200);
        if !head.method.is_idempotent() && !answer.idempotent && may_have_acted(answer) {
            let key = head.headers.iter().find(|(name, _)| name.as_str().contains("idempotency"));
            let without_query = request.split('?').next().unwrap_or_default().to_owned();
            script.count_effect(without_query, key.map(|(_, key)| key.as_bytes()));
        }
        script.wait_for_answer(answer.after).await;
        if let Some(fault) = answer.fault.filter(|_| answer.status.is_none()) {
            let Some(error) = error_of(fault, answer.message.as_ref()) else {
                return script.keep_silent(question).await;
            };
            return Err(failure(error));
        }
        let mut response = Response::new(self.body(answer, request));
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or_default();
        *response.headers_mut() = answer.headers.0.clone();
        Ok(response)
    }

    /// A recording shows all of a request's headers, and a plugin that has been mended may send others.
    fn fits(&self, answer: &HttpAnswer, head: &Parts, request: &str, sent: &[u8]) -> bool {
        let is_same = |one: &str, other: &str| pattern::matches(one.as_bytes(), other.as_bytes());
        let has_header = |(name, wanted): (_, &http::HeaderValue)| {
            head.headers.get_all(name).iter().any(|value| pattern::matches(wanted.as_bytes(), value.as_bytes()))
        };
        let head_fits = match self.0.scenario.recorded {
            Some(_) => is_same(&without_credentials(&answer.request), &without_credentials(request)),
            None => {
                let is_origin_alone = request.strip_suffix('/') == Some(&answer.request) && head.uri.path() == "/";
                (is_same(&answer.request, request) || is_origin_alone) && answer.sent_headers.0.iter().all(has_header)
            }
        };
        head_fits && answer.sent.as_ref().is_none_or(|wanted| pattern::matches(&wanted.0, sent))
    }

    fn body(&self, answer: &HttpAnswer, request: String) -> Body {
        let data = Some(Bytes::from(answer.body.0.clone())).filter(|data| !data.is_empty()).map(Frame::data);
        let trailers = Some(answer.trailers.0.clone()).filter(|trailers| !trailers.is_empty()).map(Frame::trailers);
        let (script, fault) = (self.0.clone(), answer.fault);
        let end = stream::once(async move {
            match fault? {
                HttpFault::Unread => {
                    script.halt(format!("more of the response to {request}"), "as much as was read").await
                }
                HttpFault::Silence => script.keep_silent(|| format!("more of the response to {request}")).await,
                _ => Some(Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset))),
            }
        });
        let frames = stream::iter(data.into_iter().chain(trailers).map(Ok)).chain(end.filter_map(std::future::ready));
        Body::wrap(StreamBody::new(frames))
    }
}

fn may_have_acted(answer: &HttpAnswer) -> bool {
    match (answer.status, answer.fault) {
        (Some(status), _) => !matches!(status, 400..500 | 503),
        (None, fault) => matches!(fault, None | Some(HttpFault::Silence | HttpFault::Reset | HttpFault::Incomplete)),
    }
}

fn failure(code: Error) -> SendError {
    SendError { code, advice: None }
}

fn describe(answer: &HttpAnswer) -> String {
    let (after, fault) = (Rounded(answer.after.0), answer.fault.map(spelling));
    match (answer.status, fault) {
        (None, Some(_)) if answer.fault == Some(HttpFault::Silence) => "no answer".into(),
        (None, Some(fault)) => format!("{fault} after {after}"),
        (status, None) => format!("{} after {after}: {}", status.unwrap_or(200), answer.body),
        (Some(status), Some(fault)) => format!("{status} after {after}, then {fault}: {}", answer.body),
    }
}
