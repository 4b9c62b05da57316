//! What all the capabilities of one instance have in common.

use std::sync::{Arc, OnceLock};

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;
use parking_lot::Mutex;

use super::complaints::Complaints;
use super::inputs::Inputs;
use crate::config::LoopSettings;
use crate::event::EventKind;
use crate::recording::{Placeholders, placeholders_for};
use crate::scenario::Ungranted;
use crate::supervisor::IterationClock;
use crate::threads::ThreadShare;
use crate::traces::{CallSpan, Parent};

pub struct InstanceContext {
    pub settings: Arc<LoopSettings>,
    pub clock: Arc<IterationClock>,
    pub threads: ThreadShare,
    /// Higher for each later version of the loop.
    pub version: u64,
    /// It is a plain command, whose instance lasts for one iteration.
    pub is_command: bool,
    pub complaints: Arc<Complaints>,
    pub inputs: Inputs,
    /// The variables as it was given them.
    pub env: Vec<(String, Arc<str>)>,
    pub placeholders: OnceLock<Option<Placeholders>>,
    /// The current iteration's span, where traces are exported.
    pub trace: Mutex<Option<Parent>>,
}

impl InstanceContext {
    /// Waits for one thing on the plugin's behalf.
    pub async fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.inputs.wait(&self.clock, work).await
    }

    pub fn begin_span(
        &self,
        kind: SpanKind,
        describe: impl FnOnce() -> (String, Vec<KeyValue>),
    ) -> Option<Box<CallSpan>> {
        Some(Box::new(self.trace.lock().as_ref()?.begin_call(kind, describe)))
    }

    /// For the host's own words on what the plugin does. A scenario has no secrets.
    pub fn without_secrets(&self, text: &str) -> String {
        match self.placeholders.get_or_init(|| placeholders_for(&self.settings, &self.env, []).ok()) {
            _ if self.inputs.script().is_some() => text.to_owned(),
            Some(placeholders) => placeholders.in_text(text),
            None => "(hidden)".into(),
        }
    }

    /// Logs a denied call, once.
    pub fn deny(&self, message: String) {
        self.complain(message, |message| EventKind::Denied { message });
    }

    /// Tells a recording of a grant that its settings do not show to be missing.
    pub fn note_denial(&self, what: Ungranted) {
        if let Some(recorder) = self.inputs.recorder() {
            recorder.notes().denied.insert(what);
        }
    }

    /// Logs something that a plugin may cause in every iteration, once.
    pub fn complain(&self, message: String, event: fn(String) -> EventKind) {
        let message = crate::text::shorten(message);
        if self.complaints.add(self.version, &message) {
            self.clock.emit(event(message));
        }
    }
}
