//! What every capability has: it is linked once, granted for a loop, and attached to each instance.

use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use wasmtime::component::{HasData, Linker, ResourceTable};
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{WasiCtxBuilder, WasiView};
use wasmtime_wasi_http::WasiHttpView;

use super::InstanceContext;
use crate::config::LoopSettings;
use crate::error::Error;
use crate::outcome::Failure;
use crate::policy::blame::Evidence;
use crate::script::Script;
use crate::state::IterationStore;
use crate::threads::ThreadShare;
use crate::tls::Trust;

/// The value itself is what one instance has of the capability.
pub trait Capability: Send + Sized + 'static {
    /// What a loop has of it, under one version of its settings.
    type Grant: Send + Sync;

    /// The settings that grant it.
    const SETTINGS: &[&str] = &[];

    /// Links its interfaces, granted or not: Python and JavaScript components import ones that they never call.
    fn link<T: WasiHttpView + 'static>(_: &mut Linker<T>, _: fn(&mut T) -> Access<'_, Self>) -> wasmtime::Result<()> {
        Ok(())
    }

    /// Puts its own in the place of calls of WASI preview 1.
    fn link_preview1<T: Send + 'static>(
        _: &mut wasmtime::Linker<T>,
        _: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        Ok(())
    }

    /// Checks its settings, on a thread that may wait for files. What outlives a reload is taken from `previous`.
    fn grant(context: &GrantContext<'_>, previous: Option<&Self::Grant>) -> Result<Self::Grant, Error>;

    /// Whether equal settings have come to the same, where they name things that can change.
    fn is_same(_: &Self::Grant, _: &Self::Grant) -> bool {
        true
    }

    /// For `check`: how the name of an import starts whose calls these settings deny.
    fn denied_import(_: &LoopSettings) -> Option<&'static str> {
        None
    }

    /// Sets it up for a new instance, under the deadlines of that instance's first iteration.
    fn attach(
        grant: &Self::Grant,
        instance: &Arc<InstanceContext>,
        wasi: &mut WasiCtxBuilder,
    ) -> impl Future<Output = Result<Self, Failure>> + Send;

    /// Whether the instance must be replaced before it runs again.
    #[inline]
    fn is_stale(&self) -> bool {
        false
    }

    /// The same question, where only I/O can answer it.
    #[inline]
    fn probe_staleness(&self) -> Option<BoxFuture<'static, bool>> {
        None
    }

    /// Whether the iteration did anything that [`Self::end_iteration`] must see to.
    #[inline]
    fn has_effects(&self) -> bool {
        false
    }

    /// Ends what the iteration began, and adds to the evidence.
    fn end_iteration(&mut self, _: &mut Evidence) -> impl Future<Output = Effects> + Send {
        async { Effects::Stand }
    }

    /// Looks at the handles that an instance still holds as it is dropped.
    fn detach(&mut self, _: &mut ResourceTable) {}
}

/// Whether all that a plugin believes it did has happened. If not, its memory cannot be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effects {
    Stand,
    Undone,
}

pub struct GrantContext<'a> {
    pub settings: &'a LoopSettings,
    pub trust: &'a Trust,
    pub threads: &'a ThreadShare,
    pub store: Option<Arc<dyn IterationStore>>,
    /// It answers in the place of the outside.
    pub script: Option<&'a Arc<Script>>,
}

/// What a guest's call to a capability works on.
pub struct Access<'a, C> {
    pub capability: &'a mut C,
    pub wasi: &'a mut WasiP1Ctx,
}

impl<C> Access<'_, C> {
    pub fn table(&mut self) -> &mut ResourceTable {
        self.wasi.ctx().table
    }
}

/// Names [`Access`] to Wasmtime's bindings.
pub struct HasAccess<C>(PhantomData<C>);

impl<C: 'static> HasData for HasAccess<C> {
    type Data<'a> = Access<'a, C>;
}
