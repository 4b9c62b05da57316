//! The host's side of one instance.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use wasmtime::component::Linker;
use wasmtime_wasi::p1::WasiP1Ctx;
use wasmtime_wasi::{WasiCtxBuilder, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtxView, WasiHttpView};

use super::InstanceContext;
use super::all::{Capabilities, HasCapabilities};
use super::grants::Grants;
use super::limits::{Limits, MAX_HANDLES};
use super::unit::Effects;
use crate::outcome::Failure;
use crate::policy::blame::Evidence;
use crate::supervisor::IterationClock;

/// What the host offers to components, as a refusal lists it.
pub const OFFERED: &str = "wasm-iterate:plugin@0.1 (host, schedule, state, telemetry), wasm-iterate:postgres@0.1 \
                           (client) and WASI 0.2 (cli, clocks, filesystem, http, io, random, sockets)";

pub struct Sandbox {
    pub limits: Limits,
    pub instance: Arc<InstanceContext>,
    /// Holds the WASI 0.2 context too. It is dropped before the capabilities, which can then see what outlives it.
    wasi: WasiP1Ctx,
    capabilities: Capabilities,
}

pub fn link(linker: &mut Linker<Sandbox>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    Capabilities::link(linker)
}

pub fn link_preview1(linker: &mut wasmtime::Linker<Sandbox>) -> wasmtime::Result<()> {
    wasmtime_wasi::p1::add_to_linker_async(linker, |sandbox| &mut sandbox.wasi)?;
    // Wasmtime's own turns statuses from 126 up, such as that of `exit(-1)`, into traps.
    let exit = |status: i32| wasmtime::Result::<()>::Err(wasmtime_wasi::I32Exit(status).into());
    linker.allow_shadowing(true).func_wrap(super::preview1::MODULE, "proc_exit", exit)?;
    Capabilities::link_preview1(linker)
}

impl Sandbox {
    /// `version` is higher for each later version of the loop.
    pub async fn new(
        grants: &Grants,
        version: u64,
        is_command: bool,
        clock: &Arc<IterationClock>,
    ) -> Result<Self, Failure> {
        let Grants { settings, resources, granted, .. } = grants;
        let instance = Arc::new(InstanceContext {
            inputs: grants.new_inputs(),
            env: settings.env.iter().map(|(name, secret)| (name.clone(), secret.reveal())).collect(),
            placeholders: Default::default(),
            trace: Default::default(),
            settings: settings.clone(),
            clock: clock.clone(),
            threads: resources.threads.clone(),
            version,
            is_command,
            complaints: resources.complaints.clone(),
        });
        let mut wasi = WasiCtxBuilder::new();
        let capabilities = Capabilities::attach(granted, &instance, &mut wasi).await?;
        let mut wasi = wasi.build_p1();
        wasi.ctx().table.set_max_capacity(MAX_HANDLES);
        Ok(Self { limits: Limits::new(settings.max_memory, resources.usage.clone()), instance, wasi, capabilities })
    }

    #[inline]
    pub fn is_stale(&self) -> bool {
        self.capabilities.is_stale()
    }

    #[inline]
    pub fn staleness_probes(&self) -> Vec<BoxFuture<'static, bool>> {
        self.capabilities.staleness_probes()
    }

    /// Emits unfinished lines, and gives the last lines of the iteration's standard error.
    #[inline]
    pub fn flush_output(&self) -> Vec<String> {
        self.capabilities.output.flush()
    }

    #[inline]
    pub fn has_effects(&self) -> bool {
        self.capabilities.has_effects()
    }

    /// JavaScript's engine frees handles only when it collects garbage, which may never come in time. So an instance
    /// that ends an iteration with half of them is better replaced than stopped in a later one.
    pub fn is_short_of_handles(&mut self) -> bool {
        self.wasi.ctx().table.iter_mut().count() > MAX_HANDLES / 2
    }

    /// Ends an iteration's requests and queries, and commits its state if it succeeded.
    /// False means that something which the plugin did was undone.
    pub async fn end_iteration(&mut self, evidence: &mut Evidence) -> bool {
        self.capabilities.end_iteration(evidence).await == Effects::Stand
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.capabilities.detach(self.wasi.ctx().table);
    }
}

impl HasCapabilities for Sandbox {
    #[inline]
    fn parts(&mut self) -> (&mut Capabilities, &mut WasiP1Ctx) {
        (&mut self.capabilities, &mut self.wasi)
    }
}

impl WasiView for Sandbox {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        self.wasi.ctx()
    }
}

impl WasiHttpView for Sandbox {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        self.capabilities.http.view(self.wasi.ctx().table)
    }
}
