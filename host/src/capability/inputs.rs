//! Where an instance's inputs come from, and the steps that all capabilities take alike.

use std::sync::Arc;

use wasmtime::component::Resource;
use wasmtime_wasi::p2::DynPollable;

use crate::recording::Recorder;
use crate::scenario::{PollableKind, StepKind};
use crate::script::Script;
use crate::supervisor::IterationClock;

#[derive(Clone)]
pub enum Inputs {
    Live,
    /// Live, and noted.
    Recorded(Arc<Recorder>),
    Scripted(Arc<Script>),
}

impl Inputs {
    #[inline]
    pub fn recorder(&self) -> Option<&Arc<Recorder>> {
        if let Self::Recorded(recorder) = self { Some(recorder) } else { None }
    }

    #[inline]
    pub fn script(&self) -> Option<&Arc<Script>> {
        if let Self::Scripted(script) = self { Some(script) } else { None }
    }

    /// What a recording has for a step that depends on timing. [`Self::note`] must follow.
    #[inline]
    pub fn recorded(&self, kind: StepKind) -> Option<u64> {
        self.script()?.step(kind)
    }

    #[inline]
    pub fn note(&self, kind: StepKind, value: u64) {
        if let Some(recorder) = self.recorder() {
            recorder.step(kind, value);
        }
    }

    /// Takes a step whose value is `live`'s, unless a recording has another.
    #[inline]
    pub fn step(&self, kind: StepKind, live: impl FnOnce() -> u64) -> u64 {
        let value = self.recorded(kind).unwrap_or_else(live);
        self.note(kind, value);
        value
    }

    /// A reading of `live`, unless a script has its own time.
    pub fn monotonic_clock(&self, kind: StepKind, live: impl FnOnce() -> u64) -> u64 {
        let now = self.script().map_or_else(live, |script| script.monotonic_clock(kind));
        self.note(kind, now);
        now
    }

    /// Marks the start of a request, a query, a connection or a call on the state.
    #[inline]
    pub fn call(&self) {
        self.step(StepKind::Call, || 0);
    }

    /// Waits for one thing. In a replay, that ends when it did in the recording.
    pub async fn wait<T>(&self, clock: &IterationClock, work: impl Future<Output = T>) -> T {
        let step = match self.script() {
            Some(script) => Box::pin(script.begin_wait(StepKind::Wait, clock)).await,
            None => None,
        };
        let outcome = work.await;
        if let Some((script, step)) = self.script().zip(step) {
            Box::pin(script.advance_to(step.at, clock)).await;
        }
        self.note(StepKind::Wait, 0);
        outcome
    }

    pub fn name_pollable(&self, pollable: Resource<DynPollable>, kind: PollableKind) -> Resource<DynPollable> {
        match self {
            Self::Live => {}
            Self::Recorded(recorder) => recorder.name_pollable(pollable.rep(), kind),
            Self::Scripted(script) => script.name_pollable(pollable.rep(), kind),
        }
        pollable
    }

    /// Runs something that changes the world, around which a script may kill the handler.
    pub async fn effect<T>(&self, what: impl FnOnce() -> String, work: impl Future<Output = T>) -> T {
        match self.script() {
            Some(script) => Box::pin(script.effect(&what(), work)).await,
            None => work.await,
        }
    }

    #[inline]
    pub fn trace(&self, exchange: impl FnOnce() -> (String, String)) {
        if let Some(script) = self.script() {
            script.trace(exchange);
        }
    }
}
