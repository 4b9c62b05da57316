//! The JSON API, which `docs/openapi.json` describes.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use futures_util::Stream;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::oneshot;

use super::access::{Token, require_token};
use super::{Board, Entry, ReloadRequest};
use crate::observe::Line;
use crate::supervisor::status::{self, Recent, Status};

pub struct Refusal(pub StatusCode, pub String);

pub fn routes(token: &str) -> Router<Arc<Board>> {
    Router::new()
        .route("/api/loops", get(list))
        .route("/api/loops/{name}", get(show))
        .route("/api/loops/{name}/{command}", post(command))
        .route("/api/reload", post(reload_all))
        .route("/api/events", get(events))
        .route_layer(middleware::from_fn_with_state(Token::new(token), require_token))
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    status: Status,
    digest: String,
}

#[derive(Serialize)]
struct Detail {
    #[serde(flatten)]
    summary: Summary,
    recent: Vec<Recent>,
    output: Vec<Line>,
}

fn summary(entry: &Entry) -> Summary {
    Summary { status: entry.running.status(), digest: entry.plugin.code().digest.clone() }
}

async fn list(State(board): State<Arc<Board>>) -> Response {
    super::metrics::off_thread(move || Json(board.roster.all().iter().map(|entry| summary(entry)).collect::<Vec<_>>()))
        .await
}

async fn show(State(board): State<Arc<Board>>, Path(name): Path<String>) -> Result<Json<Detail>, Refusal> {
    let entry = find(&board, &name)?;
    Ok(Json(Detail { summary: summary(&entry), recent: entry.running.recent(), output: entry.tail.lines() }))
}

async fn command(
    State(board): State<Arc<Board>>,
    Path((name, command)): Path<(String, String)>,
) -> Result<Json<Value>, Refusal> {
    accepting(&board)?;
    let entry = find(&board, &name)?;
    let set_paused = async |paused| {
        let outcome = board.fleet.set_paused(&name, paused).await;
        outcome.map_err(|error| {
            Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("the fleet could not be told: {error:#}"))
        })?;
        entry.running.set_paused(paused);
        Ok(())
    };
    let message = match command.as_str() {
        "pause" => set_paused(true).await.map(|()| "paused; running iterations will finish".into())?,
        "resume" => {
            set_paused(false).await?;
            entry.running.revive();
            "resumed".into()
        }
        "trigger" => match entry.running.status().state {
            status::State::Finished => return Err(Refusal(StatusCode::CONFLICT, "the loop has finished".into())),
            status::State::GaveUp => return Err(Refusal(StatusCode::CONFLICT, "the loop gave up; resume it".into())),
            status::State::StandingBy => {
                return Err(Refusal(StatusCode::CONFLICT, "another host runs this singleton; trigger it there".into()));
            }
            _ => {
                entry.running.trigger();
                "triggered".into()
            }
        },
        "reload" => reload(&board, Some(name)).await?,
        _ => return Err(Refusal(StatusCode::NOT_FOUND, "the commands are pause, resume, trigger and reload".into())),
    };
    Ok(Json(json!({ "message": message })))
}

async fn reload_all(State(board): State<Arc<Board>>) -> Result<Json<Value>, Refusal> {
    accepting(&board)?;
    Ok(Json(json!({ "message": reload(&board, None).await? })))
}

async fn reload(board: &Board, loop_name: Option<String>) -> Result<String, Refusal> {
    let (reply, outcome) = oneshot::channel();
    let _seen_as_a_dropped_reply = board.reloads.send(ReloadRequest { loop_name, reply }).await;
    outcome.await.map_err(|_| draining())?.map_err(|why| Refusal(StatusCode::UNPROCESSABLE_ENTITY, why))
}

async fn events(State(board): State<Arc<Board>>) -> Sse<impl Stream<Item = Result<sse::Event, Infallible>>> {
    let records = futures_util::stream::unfold((board.feed.subscribe(), board), async |(mut feed, board)| {
        let event = tokio::select! {
            biased;
            record = feed.recv() => match record {
                Ok(record) => sse::Event::default().data(record),
                Err(RecvError::Lagged(missed)) => sse::Event::default().comment(format!("missed {missed} events")),
                Err(RecvError::Closed) => return None,
            },
            () = board.loops_ended.cancelled() => return None,
        };
        Some((Ok(event), (feed, board)))
    });
    Sse::new(records).keep_alive(KeepAlive::default())
}

fn accepting(board: &Board) -> Result<(), Refusal> {
    if board.draining.is_cancelled() {
        return Err(draining());
    }
    board
        .ready
        .load(Relaxed)
        .then_some(())
        .ok_or_else(|| Refusal(StatusCode::SERVICE_UNAVAILABLE, "the host is still loading its plugins".into()))
}

fn draining() -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, "the host is draining".into())
}

fn find(board: &Board, name: &str) -> Result<Arc<Entry>, Refusal> {
    board.roster.get(name).ok_or_else(|| {
        let all = board.roster.all();
        let nearest =
            crate::text::nearest(&name[..name.floor_char_boundary(128)], all.iter().map(|entry| entry.name.as_str()));
        Refusal(
            StatusCode::NOT_FOUND,
            format!(
                "there is no such loop{}",
                nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
            ),
        )
    })
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}
