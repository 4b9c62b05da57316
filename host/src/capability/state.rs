//! The `state` interface.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use opentelemetry::trace::SpanKind;
use parking_lot::Mutex;
use wasmtime::component::Linker;
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi_http::WasiHttpView;

use super::InstanceContext;
use super::awaited::Awaited;
use super::bindings::wasm_iterate::plugin::state::{self as wit, Host};
use super::inputs::Inputs;
use super::unit::{Access, Capability, Effects, GrantContext, HasAccess};
use crate::clock::Moment;
use crate::event::EventKind;
use crate::outcome::Failure;
use crate::policy::blame::{Evidence, Incident};
use crate::scenario::{Data, Ungranted};
use crate::state::{Error, IterationStore, ReadPlan, Staged};

pub struct StateGrant {
    store: Option<Arc<dyn IterationStore>>,
    read_plan: Mutex<ReadPlan>,
    /// The log has said where the state lives.
    is_announced: AtomicBool,
}

pub struct State {
    instance: Arc<InstanceContext>,
    grant: Arc<StateGrant>,
    /// Made by an iteration's first call, so that one which makes none pays nothing.
    staged: Option<Box<Staged>>,
}

impl Capability for State {
    type Grant = Arc<StateGrant>;

    fn link<T: WasiHttpView + 'static>(
        linker: &mut Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        wit::add_to_linker::<_, HasAccess<Self>>(linker, access)
    }

    fn grant(context: &GrantContext<'_>, previous: Option<&Self::Grant>) -> Result<Self::Grant, crate::error::Error> {
        let is_announced = context.script.is_some().into();
        let new = || StateGrant { store: context.store.clone(), read_plan: Mutex::default(), is_announced };
        Ok(previous.cloned().unwrap_or_else(|| Arc::new(new())))
    }

    async fn attach(
        grant: &Self::Grant,
        instance: &Arc<InstanceContext>,
        _: &mut WasiCtxBuilder,
    ) -> Result<Self, Failure> {
        Ok(Self { instance: instance.clone(), grant: grant.clone(), staged: None })
    }

    #[inline]
    fn has_effects(&self) -> bool {
        self.staged.is_some()
    }

    /// Commits after a success.
    async fn end_iteration(&mut self, evidence: &mut Evidence) -> Effects {
        let Some(mut staged) = self.staged.take() else { return Effects::Stand };
        evidence.incidents.extend(staged.silence(Moment::now()).map(|outage| Incident::Outage(outage.to_string())));
        let stored = match evidence.judge() {
            Ok(_) => call_store(&self.instance, commit(&self.instance, &mut staged)).await,
            Err(_) => staged.finish_commit().await,
        };
        *self.grant.read_plan.lock() = staged.next_plan();
        match stored {
            Ok(()) if !staged.has_writes() => return Effects::Stand,
            Ok(()) => {}
            Err(error @ Error::Conflict(_)) => evidence.incidents.push(Incident::Conflict(error.to_string())),
            Err(error) => evidence.incidents.push(Incident::StateLost(error.to_string())),
        }
        Effects::Undone
    }
}

impl Host for Access<'_, State> {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>, wit::Error> {
        let (state, instance) = self.parts();
        let value = call_store(&instance, async { state.staged().await?.get(key.clone()).await }).await;
        instance.inputs.trace(|| {
            let shown = |value: &Option<Vec<u8>>| value.clone().map_or("none".into(), |value| Data(value).to_string());
            (format!("state get {key:?}"), value.as_ref().map_or_else(ToString::to_string, shown))
        });
        if let (Some(recorder), Ok(value)) = (instance.inputs.recorder(), &value) {
            recorder.notes().state_read(key, value.as_deref());
        }
        Ok(value?)
    }

    async fn keys(&mut self, prefix: String, after: Option<String>, limit: u32) -> Result<Vec<String>, wit::Error> {
        let (state, instance) = self.parts();
        let keys =
            call_store(&instance, async { state.staged().await?.keys(&prefix, after.as_deref(), limit).await }).await?;
        instance.inputs.trace(|| (format!("state keys {prefix:?}"), format!("{keys:?}")));
        if let Some(recorder) = instance.inputs.recorder() {
            recorder.notes().state_listed(&keys);
        }
        Ok(keys)
    }

    async fn set(&mut self, key: String, value: Vec<u8>) -> Result<(), wit::Error> {
        self.write(key, Some(value)).await
    }

    async fn delete(&mut self, key: String) -> Result<(), wit::Error> {
        self.write(key, None).await
    }

    async fn checkpoint(&mut self) -> Result<(), wit::Error> {
        let (state, instance) = self.parts();
        instance.clock.touch_lately();
        let checkpoint = call_store(&instance, async { commit(&instance, state.staged().await?).await });
        let committed = instance.inputs.effect(|| "a checkpoint".into(), checkpoint).await;
        instance.inputs.trace(|| {
            ("checkpoint".into(), committed.as_ref().map_or_else(ToString::to_string, |()| "committed".into()))
        });
        committed?;
        instance.clock.touch_lately();
        Ok(())
    }
}

impl Access<'_, State> {
    fn parts(&mut self) -> (&mut State, Arc<InstanceContext>) {
        let instance = self.capability.instance.clone();
        (self.capability, instance)
    }

    async fn write(&mut self, key: String, value: Option<Vec<u8>>) -> Result<(), wit::Error> {
        if let Some(script) = self.capability.instance.inputs.script() {
            script.note_state_write();
            let change = || value.clone().map_or("removed".into(), |value| Data(value).to_string());
            script.trace(|| (format!("state set {key:?}"), change()));
        }
        let (state, instance) = self.parts();
        let noted = instance.inputs.recorder().map(|recorder| (recorder, key.clone()));
        call_store(&instance, async { state.staged().await?.write(key, value) }).await?;
        noted.into_iter().for_each(|(recorder, key)| recorder.notes().state_written(&key));
        Ok(())
    }
}

async fn commit(instance: &InstanceContext, staged: &mut Staged) -> Result<(), Error> {
    let span =
        staged.has_writes().then(|| instance.begin_span(SpanKind::Internal, || ("commit state".into(), Vec::new())));
    let committed = staged.commit().await;
    if let Some(span) = span.flatten() {
        let kind = |error: &Error| if matches!(error, Error::Conflict(_)) { "conflict" } else { "unavailable" };
        span.end(None, committed.as_ref().err().map(|error| kind(error).into()));
    }
    committed
}

/// Makes one call on the state. A scenario's faults, and so a recording's, go by the number of the call.
async fn call_store<T>(
    instance: &Arc<InstanceContext>,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let call = instance.awaiting(|| Awaited::State, call);
    instance.inputs.call();
    match &instance.inputs {
        Inputs::Live => call.await,
        Inputs::Scripted(script) => {
            script.count_state_call();
            instance.wait(call).await
        }
        Inputs::Recorded(recorder) => {
            recorder.notes().begin_state_call();
            let outcome = instance.wait(call).await;
            recorder.notes().end_state_call(outcome.as_ref().err());
            outcome
        }
    }
}

impl State {
    async fn staged(&mut self) -> Result<&mut Staged, Error> {
        let Self { instance, grant, staged } = self;
        let Some(store) = &grant.store else {
            instance.deny(Error::NoStore.to_string());
            instance.note_denial(Ungranted::State);
            return Err(Error::NoStore);
        };
        let name = &instance.settings.name;
        let staged =
            staged.get_or_insert_with(|| Box::new(Staged::new(store.clone(), name.clone(), *grant.read_plan.lock())));
        if !grant.is_announced.load(Relaxed) {
            let is_empty = staged.keys("", None, 1).await?.is_empty();
            let start = if is_empty { "starts empty" } else { "carries on from what is stored" };
            if !grant.is_announced.swap(true, Relaxed) {
                instance
                    .clock
                    .events()
                    .emit(EventKind::info(format!("state lives in {}, and {start}", store.location())));
            }
        }
        Ok(staged)
    }
}

impl From<Error> for wit::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::TooLarge(why) => Self::TooLarge(why),
            Error::Conflict(_) => Self::Conflict,
            Error::Unavailable(_) | Error::NewerFormat { .. } => Self::Unavailable(error.to_string()),
            Error::NoStore => Self::Other(error.to_string()),
        }
    }
}
