//! Answers that several endpoints give.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::sync::Semaphore;

use super::AdminState;
use crate::registry::RegisteredLoop;

pub struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

/// Builds an answer that grows with the number of loops, away from the thread that renews leases and answers probes.
pub async fn off_thread<R: IntoResponse>(build: impl FnOnce() -> R + Send + 'static) -> Response {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let built = tokio::task::spawn_blocking(move || {
        let _until_it_is_built = turn;
        build().into_response()
    });
    built.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

pub fn find(admin: &AdminState, name: &str) -> Result<Arc<RegisteredLoop>, Refusal> {
    admin.registry.get(name).ok_or_else(|| {
        let all = admin.registry.all();
        let nearest = crate::text::nearest(
            &name[..name.floor_char_boundary(128)],
            all.iter().map(|registered| registered.name.as_str()),
        );
        Refusal(
            StatusCode::NOT_FOUND,
            format!("there is no such loop{}", nearest.map_or_default(|name| format!("; did you mean `{name}`?"))),
        )
    })
}
