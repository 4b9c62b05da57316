//! The `host` and `schedule` interfaces: an iteration's line to the supervisor.

use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::Linker;
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi_http::WasiHttpView;

use super::bindings::wasm_iterate::plugin::host::{self as wit, Host};
use super::bindings::wasm_iterate::plugin::schedule;
use super::unit::{Access, Capability, GrantContext, HasAccess, InstanceContext};
use crate::error::Error;
use crate::outcome::Failure;
use crate::supervisor::IterationClock;

pub struct Supervision(Arc<IterationClock>);

impl Capability for Supervision {
    type Grant = ();

    fn link<T: WasiHttpView + 'static>(
        linker: &mut Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        schedule::add_to_linker::<_, HasAccess<Self>>(linker, access)?;
        wit::add_to_linker::<_, HasAccess<Self>>(linker, access)
    }

    fn grant(_: &GrantContext<'_>, _: Option<&()>) -> Result<(), Error> {
        Ok(())
    }

    async fn attach((): &(), instance: &Arc<InstanceContext>, _: &mut WasiCtxBuilder) -> Result<Self, Failure> {
        Ok(Self(instance.clock.clone()))
    }
}

impl Host for Access<'_, Supervision> {
    #[inline]
    fn touch_watchdog(&mut self) {
        self.capability.0.touch_lately();
    }

    fn stop_requested(&mut self) -> bool {
        self.capability.0.stop_requested()
    }

    fn time_left_ms(&mut self) -> Option<u64> {
        self.capability.0.time_left().map(|left| left.as_millis() as u64)
    }

    fn retry_after_ms(&mut self, ms: u64) {
        self.capability.0.retry_after(Duration::from_millis(ms));
    }
}

impl schedule::Host for Access<'_, Supervision> {
    fn scheduled_for_ms(&mut self) -> Option<i64> {
        self.capability.0.scheduled_for().map(|time| time.as_millisecond())
    }
}
