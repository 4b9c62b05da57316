//! The `state` interface.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use wasmtime::component::Linker;
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi_http::WasiHttpView;

use super::bindings::wasm_iterate::plugin::state::{self as wit, Host};
use super::unit::{Access, Capability, Effects, GrantContext, HasAccess, InstanceContext};
use crate::clock::Moment;
use crate::event::EventKind;
use crate::outcome::Failure;
use crate::policy::blame::{Evidence, Incident};
use crate::state::{Error, ReadPlan, Staged, StateStore};

pub struct StateGrant {
    store: Option<Arc<dyn StateStore>>,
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
        let new =
            || StateGrant { store: context.store.cloned(), read_plan: Mutex::default(), is_announced: false.into() };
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
        let stored = if evidence.judge().is_ok() { staged.commit().await } else { staged.finish_commit().await };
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
        Ok(self.capability.staged().await?.get(key).await?)
    }

    async fn keys(&mut self, prefix: String, after: Option<String>, limit: u32) -> Result<Vec<String>, wit::Error> {
        Ok(self.capability.staged().await?.keys(&prefix, after.as_deref(), limit).await?)
    }

    async fn set(&mut self, key: String, value: Vec<u8>) -> Result<(), wit::Error> {
        Ok(self.capability.staged().await?.write(key, Some(value))?)
    }

    async fn delete(&mut self, key: String) -> Result<(), wit::Error> {
        Ok(self.capability.staged().await?.write(key, None)?)
    }

    async fn checkpoint(&mut self) -> Result<(), wit::Error> {
        self.capability.instance.clock.touch_lately();
        self.capability.staged().await?.commit().await?;
        self.capability.instance.clock.touch_lately();
        Ok(())
    }
}

impl State {
    async fn staged(&mut self) -> Result<&mut Staged, Error> {
        let Self { instance, grant, staged } = self;
        let Some(store) = &grant.store else {
            instance.deny(Error::NoStore.to_string());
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
