//! The least that can answer `wasi:http`: a pooled client, with no grants, deadlines or cancellation.

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::{Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

type BackgroundWork = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub struct Sender(Client<HttpConnector, Full<Bytes>>);

impl Default for Sender {
    fn default() -> Self {
        Self(Client::builder(TokioExecutor::new()).build_http())
    }
}

impl WasiHttpHooks for Sender {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        _: Option<RequestOptions>,
        background_work: BackgroundWork,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, BackgroundWork), Error>> + Send> {
        let (client, (head, body)) = (self.0.clone(), request.into_parts());
        Box::new(async move {
            let request = Request::from_parts(head, Full::new(body.collect().await?.to_bytes()));
            let response = client.request(request).await.unwrap();
            Ok((response.map(|body| body.map_err(|_| Error::HttpResponseIncomplete).boxed_unsync()), background_work))
        })
    }
}
