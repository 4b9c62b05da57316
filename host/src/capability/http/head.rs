//! Turns what a plugin asked for into the head that is sent, changing as little as it can.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{ACCEPT, AUTHORIZATION, USER_AGENT};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Uri};
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use url::{Position, Url};
use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::types::HostOutgoingRequest;

/// Wasmtime refuses a URL with a login, which must not be sent as it is. Here, [`prepare`] makes a header of it.
pub fn link_authority<T: WasiHttpView + 'static>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true).instance("wasi:http/types@0.2.12")?.func_wrap(
        "[method]outgoing-request.set-authority",
        |mut store: StoreContextMut<'_, T>, (request, authority): (Resource<HostOutgoingRequest>, Option<String>)| {
            let request = store.data_mut().http().table.get_mut(&request)?;
            let is_valid = authority.as_ref().is_none_or(|authority| authority.parse::<Authority>().is_ok());
            if is_valid {
                request.authority = authority;
            }
            Ok((is_valid.ok_or(()),))
        },
    )
}

/// Gives the origin that it now leads to. Its host is spelled as that has it, so no two parsers can disagree.
pub fn prepare(head: &mut Parts) -> Option<Url> {
    let origin: Url = format!("{}://{}/", head.uri.scheme()?, head.uri.authority()?).parse().ok()?;
    let query = head.uri.query().map_or_default(|query| format!("?{query}"));
    let target = format!("/{}{query}", head.uri.path().strip_prefix('/')?);
    let uri = Uri::builder().scheme(origin.scheme()).authority(&origin[Position::BeforeHost..Position::AfterPort]);
    head.uri = uri.path_and_query(utf8_percent_encode(&target, CONTROLS).to_string()).build().ok()?;

    if !origin.username().is_empty() || origin.password().is_some() {
        let login = format!("{}:{}", origin.username(), origin.password().unwrap_or_default());
        let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
        head.headers.entry(AUTHORIZATION).or_insert(format!("Basic {login}").parse().ok()?);
    }
    head.headers.entry(ACCEPT).or_insert(HeaderValue::from_static("*/*"));
    head.headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(crate::text::USER_AGENT));
    Some(origin)
}
