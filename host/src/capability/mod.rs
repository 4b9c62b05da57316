//! What a plugin can reach: one module for each import.
//!
//! Each is linked once ([`link`]), validated for a loop ([`Grants`]) and set up for an instance ([`Sandbox`]).

pub mod bindings;
mod grants;
mod host;
mod http;
mod limits;
mod output;
mod postgres;
mod private_folders;
mod sandbox;
mod scope;
mod state;
mod tcp;
pub mod telemetry;

use wasmtime::component::{HasSelf, Linker};

use self::bindings::wasm_iterate::plugin;
pub use self::grants::{Grants, LoopResources};
pub use self::limits::{LimitExceeded, MAX_HANDLES, MAX_HOST_CALL_BYTES, MAX_TABLE_ELEMENTS};
#[cfg(fuzzing)]
pub use self::postgres::decode::rows as decode_rows;
pub use self::private_folders::PrivateFolders;
pub use self::sandbox::Sandbox;

/// What the host offers to components, as a refusal lists it.
pub const OFFERED: &str = "wasm-iterate:plugin@0.1 (host, state, telemetry), wasm-iterate:postgres@0.1 (client) and \
                           WASI 0.2 (cli, clocks, filesystem, http, io, random, sockets)";

/// Links every interface, granted or not: Python and JavaScript components import ones that they never call.
pub fn link(linker: &mut Linker<Sandbox>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    plugin::host::add_to_linker::<_, HasSelf<_>>(linker, |sandbox| sandbox)?;
    plugin::state::add_to_linker::<_, HasSelf<_>>(linker, |sandbox| sandbox)?;
    plugin::telemetry::add_to_linker::<_, HasSelf<_>>(linker, |sandbox| sandbox)?;
    bindings::wasm_iterate::postgres::client::add_to_linker::<_, HasSelf<_>>(linker, |sandbox| sandbox)?;
    tcp::link(linker)
}

pub fn link_preview1(linker: &mut wasmtime::Linker<Sandbox>) -> wasmtime::Result<()> {
    wasmtime_wasi::p1::add_to_linker_async(linker, |sandbox| &mut sandbox.wasi)?;
    // Wasmtime's own turns statuses from 126 up, such as that of `exit(-1)`, into traps.
    let exit = |status: i32| wasmtime::Result::<()>::Err(wasmtime_wasi::I32Exit(status).into());
    linker.allow_shadowing(true).func_wrap("wasi_snapshot_preview1", "proc_exit", exit).map(drop)
}
