//! Hears a scenario's loop: it logs for a replay, and keeps the output and the end of the log for a test.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::Mode;
use crate::clock::WallClock;
use crate::event::{Event, EventKind, Level, Sink};
use crate::observe::Style;
use crate::scenario::Scenario;

const LOG_LINES: usize = 15;
const MAX_OUTPUT_BYTES: usize = 256 << 20;
const OUTPUT_CUT: &str = "(the output went beyond 256MiB, and the rest is not compared)";

pub struct Transcript {
    mode: Mode,
    clock: WallClock,
    scenario: Arc<Scenario>,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    output: Vec<String>,
    output_bytes: usize,
    log: VecDeque<(Timestamp, Event)>,
    has_given_up: bool,
}

impl Transcript {
    pub fn new(mode: Mode, clock: WallClock, scenario: Arc<Scenario>) -> Arc<Self> {
        Arc::new(Self { mode, clock, scenario, heard: Mutex::default() })
    }

    /// The output, the end of the log, and whether the loop gave up.
    pub fn take(&self) -> (Vec<String>, Vec<String>, bool) {
        let Heard { output, log, has_given_up, .. } = std::mem::take(&mut *self.heard.lock());
        let mut text = Vec::new();
        log.iter().for_each(|(time, event)| Style::Text { color: false }.write(&mut text, *time, event));
        (output, String::from_utf8_lossy(&text).lines().map(Into::into).collect(), has_given_up)
    }
}

impl Sink for Transcript {
    fn record(&self, event: &Event) {
        let (time, mut event, mut heard) = (self.clock.now().wall, event.clone(), self.heard.lock());
        event.lane = event.lane.map(|lane| lane.saturating_add(self.scenario.context.lane));
        event.iteration = event
            .iteration
            .map(|number| (number - 1).saturating_add(self.scenario.context.iteration.map_or(1, Into::into)));
        if let (EventKind::IterationFailure { failure, .. }, Some(recorded)) =
            (&mut event.kind, &self.scenario.recorded)
            && recorded.ended_as(failure)
        {
            failure.message.clone_from(&recorded.message);
        }
        match (&event.kind, self.mode) {
            (kind, Mode::Replay { style, level, .. }) if kind.level() >= level => {
                let mut line = Vec::new();
                style.write(&mut line, time, &event);
                let _nobody_listens = std::io::stderr().write_all(&line);
            }
            (_, Mode::Replay { .. }) => {}
            (EventKind::Started(_) | EventKind::Stopped { .. }, _) => return,
            (EventKind::GaveUp { .. }, _) => heard.has_given_up = true,
            (EventKind::Output { message, .. } | EventKind::Log { message, .. }, _)
                if heard.output_bytes < MAX_OUTPUT_BYTES =>
            {
                heard.output_bytes += size_of::<String>() + message.len();
                let is_last = heard.output_bytes >= MAX_OUTPUT_BYTES;
                heard.output.push(if is_last { OUTPUT_CUT.into() } else { message.clone() });
            }
            _ => {}
        }
        if heard.log.len() == LOG_LINES {
            heard.log.pop_front();
        }
        heard.log.push_back((time, event));
    }

    fn wants_routine(&self, level: Level) -> bool {
        level >= if let Mode::Replay { level, .. } = self.mode { level } else { Level::Info }
    }
}
