//! The API's answers about the host and its loops.

use std::collections::HashSet;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::AdminState;
use super::response::{Refusal, find, off_thread};
use crate::health::{HostHealth, LoopHealth};
use crate::journal::HistoryEntry;
use crate::observe::{Line, Notices};
use crate::recording::is_recording_of;
use crate::supervisor::RecentIteration;

const PAGE_SIZE: usize = 100;
const HISTORY_ENTRIES: usize = 50;
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// A page asks again after this many times as long as its answer took to make, so it costs under 1% of a core.
const REST_FACTOR: u32 = 100;
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(5);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OverviewRequest {
    filter: String,
    /// From 0.
    page: usize,
    /// Loops to give whether or not they match, because they are on the screen.
    shown: HashSet<String>,
}

#[derive(Serialize)]
struct Overview<'a> {
    host: HostHealth,
    matching: usize,
    page: usize,
    page_size: usize,
    /// The page's loops, in order.
    names: Vec<&'a str>,
    loops: Vec<&'a LoopHealth>,
    refresh_ms: u128,
}

#[derive(Serialize)]
pub struct Detail {
    #[serde(flatten)]
    health: LoopHealth,
    source: Option<String>,
    schedule: Option<String>,
    recent: Vec<RecentIteration>,
    output: Vec<Arc<Line>>,
    #[serde(flatten)]
    notices: Notices,
    limits: Vec<LimitChange>,
}

#[derive(Serialize)]
struct LimitChange {
    at: Option<Timestamp>,
    from: u32,
    to: u32,
}

pub async fn host(State(admin): State<Arc<AdminState>>) -> Response {
    off_thread(move || Json(HostHealth::new(admin.facts(), &admin.loops()))).await
}

pub async fn list(State(admin): State<Arc<AdminState>>) -> Response {
    off_thread(move || Json(admin.loops())).await
}

pub async fn overview(State(admin): State<Arc<AdminState>>, Json(request): Json<OverviewRequest>) -> Response {
    off_thread(move || {
        let (start, all) = (Instant::now(), admin.loops());
        let matching: Vec<_> =
            all.iter().filter(|one| request.filter.is_empty() || one.matches(&request.filter)).collect();
        let page = request.page.min(matching.len().saturating_sub(1) / PAGE_SIZE);
        let on_page: Vec<_> = matching.iter().skip(page * PAGE_SIZE).take(PAGE_SIZE).copied().collect();
        let names: Vec<_> = on_page.iter().map(|one| one.status.name.as_str()).collect();
        let shown = request.shown.iter().take(PAGE_SIZE).filter(|name| !names.contains(&name.as_str()));
        let shown = shown.filter_map(|name| all.binary_search_by(|one| one.status.name.cmp(name)).ok());
        let overview = Overview {
            host: HostHealth::new(admin.facts(), &all),
            matching: matching.len(),
            page,
            page_size: PAGE_SIZE,
            loops: on_page.into_iter().chain(shown.map(|index| &all[index])).collect(),
            names,
            refresh_ms: (start.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST).as_millis(),
        };
        Json(overview).into_response()
    })
    .await
}

pub async fn detail(State(admin): State<Arc<AdminState>>, Path(name): Path<String>) -> Result<Json<Detail>, Refusal> {
    let (registered, now) = (find(&admin, &name)?, crate::clock::Now::read());
    let (health, plugin) = (registered.health(now.wall), registered.plugin.as_ref());
    let changes = health.status.throttle.iter().flat_map(|throttle| &throttle.changes);
    Ok(Json(Detail {
        source: plugin.map(|plugin| plugin.source.read().to_string()),
        schedule: registered
            .current_plugin()
            .and_then(|plugin| plugin.grants.settings.schedule.as_ref().map(ToString::to_string)),
        recent: registered.running.recent(),
        output: plugin.map_or_default(|plugin| plugin.tail.lines()),
        notices: registered.notices.get(),
        limits: changes.map(|(at, from, to)| LimitChange { at: now.wall_at(*at), from: *from, to: *to }).collect(),
        health,
    }))
}

pub async fn history(
    State(admin): State<Arc<AdminState>>,
    Path(name): Path<String>,
) -> Result<Json<Vec<HistoryEntry>>, Refusal> {
    let plugin = find(&admin, &name)?.current_plugin();
    if !plugin.is_some_and(|plugin| admin.journal.is_kept_for(&plugin.grants.settings)) {
        return Err(Refusal(StatusCode::NOT_FOUND, "this loop has no journal; set data-dir to keep one".into()));
    }
    let history = tokio::time::timeout(READ_TIMEOUT, admin.journal.history(&name, HISTORY_ENTRIES)).await;
    let history = history.unwrap_or_else(|_| Err(anyhow::anyhow!("it does not answer")));
    history
        .map(Json)
        .map_err(|error| Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("the journal cannot be read: {error:#}")))
}

pub async fn recording(
    State(admin): State<Arc<AdminState>>,
    Path((name, file)): Path<(String, String)>,
) -> Result<Response, Refusal> {
    let missing = || {
        Refusal(StatusCode::NOT_FOUND, "this host has no such recording; it was removed, or is on another host".into())
    };
    let plugin = find(&admin, &name)?.current_plugin().filter(|_| is_recording_of(&name, &file)).ok_or_else(missing)?;
    let path = plugin.grants.recordings().ok_or_else(missing)?.path.join(file);
    let read = tokio::task::spawn_blocking(move || {
        let (mut text, flags) = (Vec::new(), OFlags::NOFOLLOW | OFlags::NONBLOCK);
        std::fs::File::options()
            .read(true)
            .custom_flags(flags.bits().cast_signed())
            .open(path)?
            .read_to_end(&mut text)?;
        std::io::Result::Ok(text)
    });
    let Ok(Ok(Ok(text))) = tokio::time::timeout(READ_TIMEOUT, read).await else { return Err(missing()) };
    Ok(([(header::CONTENT_TYPE, "application/toml"), (header::CONTENT_DISPOSITION, "attachment")], text)
        .into_response())
}
