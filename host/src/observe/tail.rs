//! The last lines that a loop's plugin wrote, for the page and the journal.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::event::{Event, EventKind, Level, Sink};

const LINES: usize = 20;
const LINE_BYTES: usize = 500;

#[derive(Default)]
pub struct Tail(Mutex<VecDeque<Arc<Line>>>);

#[derive(Clone, Serialize)]
pub struct Line {
    pub ts: Timestamp,
    stream: &'static str,
    pub message: String,
    #[serde(skip)]
    pub iteration: Option<u64>,
}

impl Tail {
    pub fn lines(&self) -> Vec<Arc<Line>> {
        self.0.lock().iter().cloned().collect()
    }
}

impl Sink for Tail {
    fn record(&self, event: &Event) {
        let (stream, message) = match &event.kind {
            EventKind::Output { stream, message } => (*stream, message),
            EventKind::Log { level: Level::Info | Level::Warn | Level::Error, message, .. } => ("log", message),
            _ => return,
        };
        let line = Line {
            ts: Timestamp::now(),
            stream,
            message: message[..message.floor_char_boundary(LINE_BYTES)].to_owned(),
            iteration: event.iteration,
        };
        let mut lines = self.0.lock();
        if lines.len() == LINES {
            lines.pop_front();
        }
        lines.push_back(Arc::new(line));
    }

    fn wants_routine(&self, _: Level) -> bool {
        false
    }
}
