//! Who may use the API.

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::response::Refusal;
use crate::digest::{Hash, sha256};

/// The token's hash. Comparing hashes gives away neither its contents nor its length.
#[derive(Clone, Copy)]
pub struct Token(Hash);

impl Token {
    pub fn new(token: &str) -> Self {
        Self(sha256(&[token.as_bytes()]))
    }
}

pub async fn require_token(State(expected): State<Token>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = text("authorization")
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if !bearer.is_some_and(|(_, given)| Token::new(given.trim()).0.ct_eq(&expected.0).into()) {
        let refusal = Refusal(StatusCode::UNAUTHORIZED, "send the admin token as `Authorization: Bearer TOKEN`".into());
        return ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
    }
    // Browsers that say where a request comes from are believed, because a proxy may have changed `Host`.
    let foreign = match text("sec-fetch-site") {
        Some(site) => !matches!(site, "same-origin" | "none"),
        None => text("origin").is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != text("host")),
    };
    if foreign {
        return Refusal(StatusCode::FORBIDDEN, "requests from other web origins are refused".into()).into_response();
    }
    next.run(request).await
}
