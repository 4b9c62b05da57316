//! The `host` and `schedule` interfaces: an iteration's line to the supervisor.

use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::Linker;
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi_http::WasiHttpView;

use super::InstanceContext;
use super::bindings::wasm_iterate::plugin::host::{self as wit, Host};
use super::bindings::wasm_iterate::plugin::schedule;
use super::inputs::Inputs;
use super::unit::{Access, Capability, GrantContext, HasAccess};
use crate::clock::Moment;
use crate::error::Error;
use crate::outcome::Failure;
use crate::scenario::StepKind;
use crate::supervisor::IterationClock;

pub struct Supervision {
    clock: Arc<IterationClock>,
    inputs: Inputs,
}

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
        Ok(Self { clock: instance.clock.clone(), inputs: instance.inputs.clone() })
    }
}

impl Host for Access<'_, Supervision> {
    #[inline]
    fn touch_watchdog(&mut self) {
        self.capability.clock.touch_lately();
    }

    fn stop_requested(&mut self) -> bool {
        let Supervision { clock, inputs } = &self.capability;
        inputs.step(StepKind::Stop, || clock.stop_requested().into()) != 0
    }

    fn time_left_ms(&mut self) -> Option<u64> {
        const ENDLESS: u64 = u64::MAX;
        let Supervision { clock, inputs } = &self.capability;
        let left =
            inputs.step(StepKind::TimeLeft, || clock.time_left().map_or(ENDLESS, |left| left.as_millis() as u64));
        Some(left).filter(|left| *left != ENDLESS)
    }

    fn retry_after_ms(&mut self, ms: u64) {
        self.capability.clock.retry_after(Duration::from_millis(ms));
    }

    fn timer_clock_ns(&mut self) -> u64 {
        let live = || Moment::now().since(Moment::ZERO).as_nanos() as u64;
        self.capability.inputs.monotonic_clock(StepKind::TimerClock, live)
    }
}

impl schedule::Host for Access<'_, Supervision> {
    fn scheduled_for_ms(&mut self) -> Option<i64> {
        self.capability.clock.scheduled_for().map(|time| time.as_millisecond())
    }
}
