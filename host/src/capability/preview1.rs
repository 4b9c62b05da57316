//! What it takes to stand in for a call of WASI preview 1.

use wasmtime::{Caller, Extern, Result};

pub const MODULE: &str = "wasi_snapshot_preview1";

pub fn memory<'a, T>(caller: &'a mut Caller<'_, T>) -> Result<(&'a mut [u8], &'a mut T)> {
    let memory = caller.get_export("memory").and_then(Extern::into_memory);
    Ok(memory.ok_or_else(|| wasmtime::format_err!("the module exports no memory"))?.data_and_store_mut(caller))
}

pub fn slice(memory: &mut [u8], start: u32, length: u32) -> Option<&mut [u8]> {
    memory.get_mut(start as usize..)?.get_mut(..length as usize)
}

/// Links a call. `$run` is given the capability, the memory, and a closure that makes Wasmtime's own call on a memory.
macro_rules! stand_in {
    ($linker:ident, $access:ident, $name:ident($($argument:ident: $type:ty),+ $(,)?), |$capability:ident, $memory:ident, $call:ident| $run:expr) => {{
        use wasmtime_wasi::p1::wasi_snapshot_preview1::{self as own, WasiSnapshotPreview1};
        use $crate::capability::{limits, preview1, unit};

        $linker.func_wrap_async(preview1::MODULE, stringify!($name), move |mut caller, ($($argument,)+): ($($type,)+)| {
            Box::new(async move {
                let ($memory, data) = preview1::memory(&mut caller)?;
                let unit::Access { capability: $capability, wasi } = $access(data);
                wasi.set_hostcall_fuel(limits::MAX_HOST_CALL_BYTES);
                let mut $call = async |memory: &mut [u8]| {
                    own::$name(wasi, &mut wiggle::GuestMemory::Unshared(memory), $($argument),+).await
                };
                $run
            })
        })?
    }};
}
pub(super) use stand_in;
