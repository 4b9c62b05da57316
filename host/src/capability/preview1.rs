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
