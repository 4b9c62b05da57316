//! The last lines that a loop's plugin wrote, for the page and the journal.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::event::{Event, EventKind, Level, Sink};

const LINES: usize = 20;
const LINE_BYTES: usize = 500;
const FIELDS: usize = 16;

#[derive(Default)]
pub struct Tail(Mutex<VecDeque<Arc<Line>>>);

#[derive(Clone, Serialize)]
pub struct Line {
    pub ts: Timestamp,
    stream: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    level: Option<Level>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    fields: BTreeMap<String, String>,
    pub iteration: Option<u64>,
}

impl Tail {
    pub fn lines(&self) -> Vec<Arc<Line>> {
        self.0.lock().iter().cloned().collect()
    }
}

impl Sink for Tail {
    fn record(&self, event: &Event) {
        let (stream, message, level, fields) = match &event.kind {
            EventKind::Output { stream, message } => (*stream, message, None, None),
            EventKind::Log { level, message, fields } if *level >= Level::Info => {
                ("log", message, Some(*level), Some(fields))
            }
            _ => return,
        };
        let line = Line {
            ts: Timestamp::now(),
            stream,
            message: shortened(message),
            level,
            fields: fields
                .into_iter()
                .flatten()
                .take(FIELDS)
                .map(|(name, value)| (shortened(name), shortened(value)))
                .collect(),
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

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(LINE_BYTES)].to_owned()
}
