//! `wasi:random`, and the like call of preview 1.

use std::sync::Arc;

use wasmtime::component::Linker;
use wasmtime::{Caller, Result};
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::bindings::random::{insecure_seed, random};
use wasmtime_wasi::random::WasiRandomView;
use wasmtime_wasi_http::WasiHttpView;

use super::InstanceContext;
use super::inputs::Inputs;
use super::limits::MAX_HOST_CALL_BYTES;
use super::preview1;
use super::unit::{Access, Capability, GrantContext};
use crate::error::Error;
use crate::outcome::Failure;
use crate::scenario::StepKind;

pub struct Random(Inputs);

impl Capability for Random {
    type Grant = ();

    fn link<T: WasiHttpView + 'static>(linker: &mut Linker<T>, access: fn(&mut T) -> Access<'_, Self>) -> Result<()> {
        linker.allow_shadowing(true);
        for (interface, name) in [("random", "get-random"), ("insecure", "get-insecure-random")] {
            let mut interface = linker.instance(&format!("wasi:random/{interface}@0.2.12"))?;
            interface.func_wrap(&format!("{name}-bytes"), move |mut store, (length,): (u64,)| {
                Ok((access(store.data_mut()).draw(length)?,))
            })?;
            interface.func_wrap(&format!("{name}-u64"), move |mut store, ()| {
                Ok((access(store.data_mut()).draw(8)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)),))
            })?;
        }
        // Hash tables ask for it once in an instance, which must not use up a draw that was recorded for something else.
        linker.instance("wasi:random/insecure-seed@0.2.12")?.func_wrap("insecure-seed", move |mut store, ()| {
            let Access { capability: Random(inputs), wasi } = access(store.data_mut());
            let own = match inputs.script() {
                Some(script) => (script.scenario.seed.unwrap_or_default(), 0),
                None => insecure_seed::Host::insecure_seed(wasi.random())?,
            };
            Ok(((inputs.step(StepKind::Seed, || own.0), inputs.step(StepKind::Seed, || own.1)),))
        })
    }

    fn link_preview1<T: Send + 'static>(
        linker: &mut wasmtime::Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> Result<()> {
        let random_get = move |mut caller: Caller<'_, T>, start: u32, length: u32| {
            let (memory, data) = preview1::memory(&mut caller)?;
            let bytes = access(data).draw(length.into())?;
            preview1::slice(memory, start, length).ok_or(wasmtime::Trap::MemoryOutOfBounds)?.copy_from_slice(&bytes);
            Ok(0)
        };
        linker.func_wrap(preview1::MODULE, "random_get", random_get).map(drop)
    }

    fn grant(_: &GrantContext<'_>, _: Option<&()>) -> Result<(), Error> {
        Ok(())
    }

    async fn attach((): &(), instance: &Arc<InstanceContext>, wasi: &mut WasiCtxBuilder) -> Result<Self, Failure> {
        wasi.max_random_size(MAX_HOST_CALL_BYTES as u64);
        Ok(Self(instance.inputs.clone()))
    }
}

impl Access<'_, Random> {
    fn draw(&mut self, length: u64) -> Result<Vec<u8>> {
        // The system is asked in any case, so that its limit on the length holds in a script too.
        let bytes = random::Host::get_random_bytes(self.wasi.random(), length)?;
        match &self.capability.0 {
            Inputs::Live => {}
            Inputs::Recorded(recorder) => recorder.random(&bytes),
            Inputs::Scripted(script) => return Ok(script.random(bytes.len())),
        }
        Ok(bytes)
    }
}
