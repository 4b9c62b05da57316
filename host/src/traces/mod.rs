//! OpenTelemetry spans: one for each iteration, with children for its requests, statements and commits.

#[cfg(feature = "cli")]
mod export;
mod statement;

use jiff::Timestamp;
use opentelemetry::trace::{Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, Tracer as _};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{SdkTracer, Span};

#[cfg(feature = "cli")]
pub use self::export::start_from_env;
pub use self::statement::statement_attributes;
use crate::event::TraceId;
use crate::outcome::Outcome;

#[derive(Clone)]
pub struct Tracer {
    tracer: SdkTracer,
    /// Whether requests carry `traceparent`.
    propagates: bool,
}

pub struct IterationSpan(Span, Tracer);

/// What a call of an iteration needs to start its own span.
pub struct Parent {
    tracer: Tracer,
    context: Context,
}

/// One that is dropped without an end was cancelled.
pub struct CallSpan {
    span: Span,
    propagates: bool,
    has_ended: bool,
}

impl Tracer {
    pub fn begin_iteration(
        &self,
        loop_name: &str,
        lane: u32,
        number: u64,
        scheduled_for: Option<Timestamp>,
    ) -> IterationSpan {
        let mut span =
            self.tracer.build_with_context(SpanBuilder::from_name(format!("iteration {loop_name}")), &Context::new());
        if span.is_recording() {
            span.set_attribute(KeyValue::new("wasm_iterate.loop", loop_name.to_owned()));
            span.set_attribute(KeyValue::new("wasm_iterate.lane", i64::from(lane)));
            span.set_attribute(KeyValue::new("wasm_iterate.iteration", number.cast_signed()));
            span.set_attributes(
                scheduled_for.map(|time| KeyValue::new("wasm_iterate.scheduled_for", time.to_string())),
            );
        }
        IterationSpan(span, self.clone())
    }
}

impl IterationSpan {
    pub fn trace_id(&self) -> Option<TraceId> {
        TraceId::new(self.0.span_context().trace_id().to_bytes())
    }

    pub fn as_parent(&self) -> Parent {
        Parent {
            tracer: self.1.clone(),
            context: Context::new().with_remote_span_context(self.0.span_context().clone()),
        }
    }

    pub fn end(mut self, outcome: &Outcome, without_secrets: impl FnOnce(&str) -> String) {
        let name = outcome.as_ref().map_or_else(|failure| failure.reason.as_str(), |_| "success");
        self.0.set_attribute(KeyValue::new("wasm_iterate.outcome", name));
        if let Err(failure) = outcome {
            self.0.set_attribute(KeyValue::new("error.type", name));
            self.0.set_status(Status::error(without_secrets(&failure.message)));
        }
    }
}

impl Parent {
    /// `describe` gives its name and attributes, and is not called for a trace that was not sampled.
    pub fn begin_call(&self, kind: SpanKind, describe: impl FnOnce() -> (String, Vec<KeyValue>)) -> CallSpan {
        let (name, attributes) =
            if self.context.span().span_context().is_sampled() { describe() } else { Default::default() };
        let builder = SpanBuilder { attributes: Some(attributes), ..SpanBuilder::from_name(name).with_kind(kind) };
        let Tracer { tracer, propagates } = &self.tracer;
        CallSpan { span: tracer.build_with_context(builder, &self.context), propagates: *propagates, has_ended: false }
    }
}

impl CallSpan {
    /// The header of W3C Trace Context.
    pub fn traceparent(&self) -> Option<http::HeaderValue> {
        let context: &SpanContext = self.propagates.then(|| self.span.span_context())?;
        format!("00-{}-{}-{:02x}", context.trace_id(), context.span_id(), context.trace_flags()).try_into().ok()
    }

    /// `error` is a short name for its kind.
    pub fn end(mut self, attribute: Option<KeyValue>, error: Option<String>) {
        self.span.set_attributes(attribute);
        self.has_ended = true;
        error.into_iter().for_each(|error| self.fail(error));
    }

    fn fail(&mut self, error: String) {
        self.span.set_attribute(KeyValue::new("error.type", error));
        self.span.set_status(Status::error(""));
    }
}

impl Drop for CallSpan {
    fn drop(&mut self) {
        if !self.has_ended {
            self.fail("cancelled".into());
        }
    }
}
