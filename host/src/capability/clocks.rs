//! `wasi:clocks`

use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::Linker;
use wasmtime_wasi::clocks::{MonotonicClock, WallClock, WasiClocksView};
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock::Host;
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtxBuilder};
use wasmtime_wasi_http::WasiHttpView;

use super::inputs::Inputs;
use super::unit::{Access, Capability, GrantContext, InstanceContext};
use crate::error::Error;
use crate::outcome::Failure;
use crate::scenario::{PollableKind, StepKind};

pub struct Clocks(Arc<InstanceContext>);

/// One of the system's clocks, unless a script has its own.
struct Clock<C> {
    system: C,
    inputs: Inputs,
}

impl Capability for Clocks {
    type Grant = ();

    fn link<T: WasiHttpView + 'static>(
        linker: &mut Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        let mut clock = linker.allow_shadowing(true).instance("wasi:clocks/monotonic-clock@0.2.12")?;
        clock.func_wrap("subscribe-duration", move |mut store, (nanos,): (u64,)| {
            let Access { capability, wasi } = access(store.data_mut());
            let kind = if nanos == 0 { PollableKind::Yield } else { PollableKind::Sleep };
            Ok((capability.0.inputs.name_pollable(wasi.clocks().subscribe_duration(nanos)?, kind),))
        })?;
        clock.func_wrap("subscribe-instant", move |mut store, (instant,): (u64,)| {
            let Access { capability, wasi } = access(store.data_mut());
            Ok((capability.0.inputs.name_pollable(wasi.clocks().subscribe_instant(instant)?, PollableKind::Sleep),))
        })
    }

    fn grant(_: &GrantContext<'_>, _: Option<&()>) -> Result<(), Error> {
        Ok(())
    }

    async fn attach((): &(), instance: &Arc<InstanceContext>, wasi: &mut WasiCtxBuilder) -> Result<Self, Failure> {
        wasi.wall_clock(Clock { system: WallClock, inputs: instance.inputs.clone() });
        wasi.monotonic_clock(Clock { system: MonotonicClock::new(), inputs: instance.inputs.clone() });
        Ok(Self(instance.clone()))
    }
}

impl HostWallClock for Clock<WallClock> {
    fn resolution(&self) -> Duration {
        self.system.resolution()
    }

    fn now(&self) -> Duration {
        let Some(script) = self.inputs.script() else {
            let now = self.system.now();
            self.inputs.note(StepKind::Wall, now.as_nanos() as u64);
            return now;
        };
        Duration::from_nanos(script.wall_clock())
    }
}

impl HostMonotonicClock for Clock<MonotonicClock> {
    fn resolution(&self) -> u64 {
        self.system.resolution()
    }

    fn now(&self) -> u64 {
        let now = self.inputs.script().map_or_else(|| self.system.now(), |script| script.monotonic_clock());
        self.inputs.note(StepKind::Monotonic, now);
        now
    }
}
