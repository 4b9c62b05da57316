//! `wasi:clocks`

use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::clocks::{MonotonicClock, WallClock, WasiClocksView};
use wasmtime_wasi::p2::bindings::clocks::monotonic_clock::Host;
use wasmtime_wasi::p2::{DynPollable, Pollable};
use wasmtime_wasi::{HostMonotonicClock, HostWallClock, WasiCtxBuilder};
use wasmtime_wasi_http::WasiHttpView;

use super::InstanceContext;
use super::awaited::Awaited;
use super::inputs::Inputs;
use super::preview1::stand_in;
use super::unit::{Access, Capability, GrantContext};
use crate::clock::Moment;
use crate::error::Error;
use crate::outcome::Failure;
use crate::scenario::{PollableKind, StepKind};

pub struct Clocks(Arc<InstanceContext>);

struct Sleep {
    instance: Arc<InstanceContext>,
    since: Moment,
    length: Duration,
    has_yielded: bool,
}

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
            let kind = if nanos == 0 { PollableKind::Yield } else { PollableKind::Sleep };
            Ok((access(store.data_mut()).sleep(nanos, kind)?,))
        })?;
        clock.func_wrap("subscribe-instant", move |mut store, (instant,): (u64,)| {
            let mut access = access(store.data_mut());
            let nanos = instant.saturating_sub(access.wasi.clocks().now()?);
            Ok((access.sleep(nanos, PollableKind::Sleep)?,))
        })
    }

    fn link_preview1<T: Send + 'static>(
        linker: &mut wasmtime::Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        stand_in!(
            linker,
            access,
            poll_oneoff(subscriptions: i32, events: i32, count: i32, out: i32),
            |clocks, memory, call| clocks.0.awaiting(|| Awaited::Sleep(None), call(memory)).await
        );
        Ok(())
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

impl Access<'_, Clocks> {
    fn sleep(&mut self, nanos: u64, kind: PollableKind) -> wasmtime::Result<Resource<DynPollable>> {
        let (instance, length) = (self.capability.0.clone(), Duration::from_nanos(nanos));
        let sleep = self.table().push(Sleep { instance, since: Moment::now(), length, has_yielded: false })?;
        let pollable = wasmtime_wasi::p2::subscribe(self.table(), sleep)?;
        Ok(self.capability.0.inputs.name_pollable(pollable, kind))
    }
}

#[async_trait::async_trait]
impl Pollable for Sleep {
    async fn ready(&mut self) {
        // A plugin that polls this in a loop must let the tasks of its requests run.
        if self.length.is_zero() && !self.has_yielded {
            self.has_yielded = true;
            return tokio::task::yield_now().await;
        }
        let awaited = || Awaited::Sleep(Some(self.length));
        self.instance.awaiting_since(Some(self.since), awaited, (self.since + self.length).reached()).await;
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
        self.inputs.monotonic_clock(StepKind::Monotonic, || self.system.now())
    }
}
