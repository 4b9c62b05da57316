//! The HTTP client of a native test.

use wstd::http::{Body, Error, ErrorCode, Request, Response};
use wstd::time::Duration;

use super::fake::HOST;

/// Sends requests to the function that [`TestHost::on_request`](super::TestHost::on_request) was given.
#[derive(Clone, Debug, Default)]
pub struct Client(());

impl Client {
    /// Makes a client.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends a request. With nothing to answer it, it is denied.
    pub async fn send<B: Into<Body>>(&self, request: Request<B>) -> Result<Response<Body>, Error> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.into().contents().await?.to_vec());
        let response = HOST.with_borrow_mut(|host| host.network.as_mut().map(|answer| answer(request)));
        Ok(response.unwrap_or(Err(ErrorCode::HttpRequestDenied))?)
    }

    /// Answers come at once, so this has no effect. Answer with an [`ErrorCode`] to test a timeout.
    pub fn set_connect_timeout(&mut self, _: impl Into<Duration>) {}

    /// As [`Self::set_connect_timeout`].
    pub fn set_first_byte_timeout(&mut self, _: impl Into<Duration>) {}

    /// As [`Self::set_connect_timeout`].
    pub fn set_between_bytes_timeout(&mut self, _: impl Into<Duration>) {}
}
