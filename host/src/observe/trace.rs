//! Events as `tracing` events, for a program that embeds the library.

use super::format::Sentence;
use crate::event::{Event, Level, Sink};

pub struct Tracing;

impl Sink for Tracing {
    fn record(&self, event: &Event) {
        macro_rules! trace_at {
            ($level:ident) => {
                tracing::$level!(target: "wasm_iterate", { r#loop = event.loop_name.as_deref(), lane = event.lane, iteration = event.iteration }, "{}", Sentence(&event.kind))
            };
        }
        match event.kind.level() {
            Level::Trace => trace_at!(trace),
            Level::Debug => trace_at!(debug),
            Level::Info => trace_at!(info),
            Level::Warn => trace_at!(warn),
            Level::Error => trace_at!(error),
        }
    }

    fn wants_routine(&self, level: Level) -> bool {
        match level {
            Level::Trace | Level::Debug => tracing::enabled!(target: "wasm_iterate", tracing::Level::DEBUG),
            _ => tracing::enabled!(target: "wasm_iterate", tracing::Level::INFO),
        }
    }
}
