//! `trigger?wait=true`: the events of what a trigger starts, as lines of JSON, and then its outcome.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;

use crate::event::{Event, EventKind};
use crate::observe::Style;
use crate::supervisor::{Events, Running};

struct FollowedLoop {
    events: Events,
    has_runs: bool,
    has_seen_trigger: bool,
    /// The first iteration to start after the trigger.
    iteration: Option<u64>,
}

pub fn trigger_and_follow(running: &Running) -> Response {
    let (events, has_runs) = (running.subscribe(), running.view().runs.is_some());
    running.trigger();
    let followed = FollowedLoop { events, has_runs, has_seen_trigger: false, iteration: None };
    let lines = futures_util::stream::unfold(Some(followed), async |followed| {
        let mut followed = followed?;
        let (event, outcome) = followed.next().await?;
        let mut lines = Vec::new();
        Style::Json.write(&mut lines, Timestamp::now(), &event);
        lines.extend(outcome.map_or_default(|outcome| format!("{{\"result\":\"{outcome}\"}}\n")).bytes());
        Some((Ok::<_, !>(lines), outcome.is_none().then_some(followed)))
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response()
}

impl FollowedLoop {
    /// The next event that belongs to it, with the outcome if that is the last.
    async fn next(&mut self) -> Option<(Event, Option<&'static str>)> {
        loop {
            let missed_before = self.events.missed();
            let event = self.events.next().await?;
            if self.events.missed() > missed_before {
                // The trigger, or the iteration's end, may be among those lost. A later iteration will do as well.
                self.has_seen_trigger = true;
                self.iteration = self.iteration.filter(|own| self.has_runs || event.iteration == Some(*own));
            }
            let is_own = self.iteration.is_some() && (self.has_runs || event.iteration == self.iteration);
            let outcome = match &event.kind {
                EventKind::Stopped { .. } => Some("stopped"),
                EventKind::Triggered => {
                    self.has_seen_trigger = true;
                    None
                }
                EventKind::IterationStart => {
                    self.iteration = self.iteration.or(event.iteration.filter(|_| self.has_seen_trigger));
                    continue;
                }
                _ if !is_own => continue,
                EventKind::RunEnded { outcome, .. } => Some(outcome.as_str()),
                EventKind::IterationSuccess { .. } if !self.has_runs => Some("success"),
                EventKind::IterationFailure { .. } if !self.has_runs => Some("failure"),
                _ => None,
            };
            return Some((event, outcome));
        }
    }
}
