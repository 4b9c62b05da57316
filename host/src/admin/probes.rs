//! Liveness and readiness. Each answer is one line, with nothing in it from a plugin.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use jiff::Timestamp;

use super::AdminState;
use crate::health::{ConditionKind, HostPhase, LoopHealth};

type Answer = (StatusCode, String);

pub fn routes() -> Router<Arc<AdminState>> {
    Router::new().route("/healthz", get(live)).route("/healthz/{name}", get(loop_health)).route("/readyz", get(ready))
}

async fn live(State(admin): State<Arc<AdminState>>) -> Answer {
    answer(admin.facts().stuck.map_or(Ok("supervision works"), Err))
}

async fn ready(State(admin): State<Arc<AdminState>>) -> Answer {
    answer(match admin.phase() {
        HostPhase::Draining => Err("draining"),
        HostPhase::Loading => Err("loading plugins"),
        HostPhase::Running => Ok("every plugin is loaded"),
    })
}

async fn loop_health(State(admin): State<Arc<AdminState>>, Path(name): Path<String>) -> Answer {
    let LoopHealth { status, conditions, .. } = match (admin.registry.get(&name), admin.phase()) {
        (Some(registered), _) => registered.health(Timestamp::now()),
        (None, HostPhase::Loading) => return answer(Err("loading plugins")),
        (None, _) => return (StatusCode::NOT_FOUND, "there is no such loop\n".into()),
    };
    let verdict =
        match (conditions.first().map(|gravest| gravest.kind), status.last_failure.filter(|_| !status.healthy)) {
            (Some(ConditionKind::GaveUp), _) => "the loop gave up".into(),
            (Some(ConditionKind::Stalled), _) => "its fleet cannot be reached".into(),
            (_, Some(last)) => format!("its latest iteration failed ({})", last.failure.reason),
            (_, None) => "no failure since its last success".into(),
        };
    let kinds: Vec<_> = conditions.iter().map(|condition| condition.kind.as_str()).collect();
    let line = if kinds.is_empty() { verdict } else { format!("{verdict}; {}", kinds.join(", ")) };
    answer(if status.healthy { Ok(&line) } else { Err(&line) })
}

fn answer(verdict: Result<&str, &str>) -> Answer {
    match verdict {
        Ok(why) => (StatusCode::OK, format!("ok: {why}\n")),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}
