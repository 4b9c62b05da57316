//! The JSON API, which `docs/openapi.json` describes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use futures_util::Stream;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::oneshot;

use super::access::{Token, require_token};
use super::follow::trigger_and_follow;
use super::response::{Refusal, find};
use super::{AdminState, ReloadRequest, views};
use crate::fleet::Hold;
use crate::health::HostPhase;
use crate::registry::RegisteredLoop;
use crate::supervisor::{LoopState, Status};

pub fn routes(token: &str) -> Router<Arc<AdminState>> {
    Router::new()
        .route("/api/host", get(views::host))
        .route("/api/overview", post(views::overview))
        .route("/api/loops", get(views::list))
        .route("/api/loops/{name}", get(views::detail))
        .route("/api/history/{name}", get(views::history))
        .route("/api/recordings/{name}/{file}", get(views::recording))
        .route("/api/loops/{name}/{command}", post(command))
        .route("/api/pause", post(async |State(admin): State<Arc<_>>| set_all_paused(&admin, true).await))
        .route("/api/resume", post(async |State(admin): State<Arc<_>>| set_all_paused(&admin, false).await))
        .route("/api/reload", post(reload_all))
        .route("/api/events", get(events))
        .route_layer(middleware::from_fn_with_state(Token::new(token), require_token))
}

#[derive(Deserialize)]
struct CommandOptions {
    #[serde(default)]
    wait: bool,
}

async fn command(
    State(admin): State<Arc<AdminState>>,
    Path((name, command)): Path<(String, String)>,
    Query(options): Query<CommandOptions>,
) -> Result<Response, Refusal> {
    accepting(&admin)?;
    let registered = find(&admin, &name)?;
    let running = &registered.running;
    let message = match command.as_str() {
        "pause" | "resume" => set_paused(&admin, std::slice::from_ref(&registered), command == "pause").await?.into(),
        "trigger" => {
            if let Some(obstacle) = obstacle_to_trigger(&running.status()) {
                return Err(Refusal(StatusCode::CONFLICT, obstacle.into()));
            }
            if options.wait {
                return Ok(trigger_and_follow(running));
            }
            running.trigger();
            "triggered".into()
        }
        "wake" => {
            if running.view().runs.is_some() {
                return Err(Refusal(StatusCode::CONFLICT, "a loop with a schedule is not woken; trigger it".into()));
            }
            running.wake();
            "woken".into()
        }
        "reload" => reload(&admin, Some(name)).await?,
        _ => {
            return Err(Refusal(
                StatusCode::NOT_FOUND,
                "the commands are pause, resume, trigger, wake and reload".into(),
            ));
        }
    };
    Ok(Json(json!({ "message": message })).into_response())
}

async fn set_all_paused(admin: &AdminState, paused: bool) -> Result<Json<Value>, Refusal> {
    accepting(admin)?;
    let loops = admin.registry.all();
    let message = set_paused(admin, &loops, paused).await?;
    Ok(Json(json!({ "message": message, "loops": loops.iter().map(|one| &one.name).collect::<Vec<_>>() })))
}

async fn set_paused(admin: &AdminState, loops: &[Arc<RegisteredLoop>], paused: bool) -> Result<&'static str, Refusal> {
    let names: Vec<_> = loops.iter().map(|one| one.name.clone()).collect();
    let untold = |error| Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("the fleet could not be told: {error:#}"));
    admin.fleet.set_paused(&names, paused).await.map_err(untold)?;
    loops.iter().for_each(|one| if paused { one.running.pause() } else { one.running.resume() });
    // A crash just after the answer should not undo the command.
    let _the_log_says_if_it_cannot = tokio::time::timeout(Duration::from_secs(2), admin.journal.flush_if_used()).await;
    Ok(if paused { "paused; running iterations will finish" } else { "resumed" })
}

fn obstacle_to_trigger(status: &Status) -> Option<&'static str> {
    let is_standing_by = status.throttle.as_ref().is_some_and(|throttle| throttle.held_back == Some(Hold::StandingBy));
    match status.state {
        LoopState::Finished => Some("the loop has finished"),
        LoopState::GaveUp if !status.retrying => Some("the loop gave up; resume it"),
        _ => is_standing_by.then_some("another host runs this singleton; trigger it there"),
    }
}

async fn reload_all(State(admin): State<Arc<AdminState>>) -> Result<Json<Value>, Refusal> {
    accepting(&admin)?;
    Ok(Json(json!({ "message": reload(&admin, None).await? })))
}

async fn reload(admin: &AdminState, loop_name: Option<String>) -> Result<String, Refusal> {
    let (reply, outcome) = oneshot::channel();
    let _seen_as_a_dropped_reply = admin.reloads.send(ReloadRequest { loop_name, reply }).await;
    outcome.await.map_err(|_| draining())?.map_err(|why| Refusal(StatusCode::UNPROCESSABLE_ENTITY, why))
}

async fn events(State(admin): State<Arc<AdminState>>) -> Sse<impl Stream<Item = Result<sse::Event, !>>> {
    let records = futures_util::stream::unfold((admin.feed.subscribe(), admin), async |(mut feed, admin)| {
        let event = tokio::select! {
            biased;
            record = feed.recv() => match record {
                Ok(record) => sse::Event::default().data(record),
                Err(RecvError::Lagged(missed)) => sse::Event::default().comment(format!("missed {missed} events")),
                Err(RecvError::Closed) => return None,
            },
            () = admin.loops_ended.cancelled() => return None,
        };
        Some((Ok(event), (feed, admin)))
    });
    Sse::new(records).keep_alive(KeepAlive::default())
}

fn accepting(admin: &AdminState) -> Result<(), Refusal> {
    match admin.phase() {
        HostPhase::Draining => Err(draining()),
        HostPhase::Loading => {
            Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "the host is still loading its plugins".into()))
        }
        HostPhase::Running => Ok(()),
    }
}

fn draining() -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, "the host is draining".into())
}
