//! Liveness and readiness. Each answer is one line, with nothing in it from a plugin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;

use super::AdminState;
use crate::clock::Moment;
use crate::supervisor::LoopState;

type Answer = (StatusCode, String);

pub fn routes() -> Router<Arc<AdminState>> {
    Router::new().route("/healthz", get(live)).route("/healthz/{name}", get(loop_health)).route("/readyz", get(ready))
}

async fn live(State(admin): State<Arc<AdminState>>) -> Answer {
    answer(admin.liveness.check(Moment::now()).map(|()| "supervision works"))
}

async fn ready(State(admin): State<Arc<AdminState>>) -> Answer {
    answer(match (admin.draining.is_cancelled(), admin.ready.load(Relaxed)) {
        (true, _) => Err("draining"),
        (false, false) => Err("loading plugins"),
        (false, true) => Ok("every plugin is loaded"),
    })
}

async fn loop_health(State(admin): State<Arc<AdminState>>, Path(name): Path<String>) -> Answer {
    let Some(status) = admin.registry.get(&name).map(|registered| registered.running.status()) else {
        return if admin.ready.load(Relaxed) {
            (StatusCode::NOT_FOUND, "there is no such loop\n".into())
        } else {
            answer(Err("loading plugins"))
        };
    };
    match status.last_failure.filter(|_| !status.healthy) {
        _ if status.state == LoopState::GaveUp => answer(Err("the loop gave up")),
        Some(last) => answer(Err(&format!("its latest iteration failed ({})", last.failure.reason))),
        None => answer(Ok("no failure since its last success")),
    }
}

fn answer(verdict: Result<&str, &str>) -> Answer {
    match verdict {
        Ok(why) => (StatusCode::OK, format!("ok: {why}\n")),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}
