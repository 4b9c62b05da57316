//! An iteration's span, from its call until its outcome is known.

use std::sync::Arc;

use super::instance::{CallContext, LiveInstance};
use crate::capability::InstanceContext;
use crate::outcome::Outcome;
use crate::supervisor::IterationClock;
use crate::traces::{IterationSpan, Tracer};

pub struct TracedIteration {
    span: IterationSpan,
    /// It knows which of the words of a failure are secrets.
    instance: Option<Arc<InstanceContext>>,
}

impl TracedIteration {
    pub fn begin(tracer: &Tracer, loop_name: &str, clock: &IterationClock, context: CallContext) -> Box<Self> {
        let span = tracer.begin_iteration(loop_name, context.lane, context.iteration, clock.scheduled_for());
        clock.set_trace_id(span.trace_id());
        Box::new(Self { span, instance: None })
    }

    /// Makes the instance's calls its children.
    pub fn attach(&mut self, instance: &LiveInstance) {
        let instance = self.instance.insert(instance.store.data().instance.clone());
        *instance.trace.lock() = Some(self.span.as_parent());
    }

    pub fn end(self, outcome: &Outcome) {
        let without_secrets = |text: &str| self.instance.map_or(text.into(), |instance| instance.without_secrets(text));
        self.span.end(outcome, without_secrets);
    }
}
