//! Liveness and readiness. Each answer is one line, with nothing in it from a plugin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;

use super::Board;
use crate::clock::Moment;
use crate::supervisor::status;

type Answer = (StatusCode, String);

pub fn routes() -> Router<Arc<Board>> {
    Router::new().route("/healthz", get(live)).route("/healthz/{name}", get(loop_health)).route("/readyz", get(ready))
}

async fn live(State(board): State<Arc<Board>>) -> Answer {
    answer(board.liveness.check(Moment::now()).map(|()| "supervision works"))
}

async fn ready(State(board): State<Arc<Board>>) -> Answer {
    answer(match (board.draining.is_cancelled(), board.ready.load(Relaxed)) {
        (true, _) => Err("draining"),
        (false, false) => Err("loading plugins"),
        (false, true) => Ok("every plugin is loaded"),
    })
}

async fn loop_health(State(board): State<Arc<Board>>, Path(name): Path<String>) -> Answer {
    let Some(status) = board.roster.get(&name).map(|entry| entry.running.status()) else {
        return if board.ready.load(Relaxed) {
            (StatusCode::NOT_FOUND, "there is no such loop\n".into())
        } else {
            answer(Err("loading plugins"))
        };
    };
    match status.last_failure.filter(|_| !status.healthy) {
        _ if status.state == status::State::GaveUp => answer(Err("the loop gave up")),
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
