//! Rust for the WIT. A plugin imports only the interfaces that it ends up calling.
#![allow(missing_docs, clippy::undocumented_unsafe_blocks, reason = "generated code")]

wit_bindgen::generate!({
    path: "wit",
    inline: "
        package wasm-iterate:sdk;
        world everything {
            include wasm-iterate:plugin/plugin@0.1.0;
            include wasm-iterate:postgres/imports@0.1.0;
        }
    ",
    world: "wasm-iterate:sdk/everything",
    with: { "wasi:io/poll@0.2.0": wasip2::io::poll },
    generate_all,
    pub_export_macro: true,
    export_macro_name: "export_world",
    additional_derives: [PartialEq],
});

#[cfg(target_arch = "wasm32")]
pub mod real {
    use std::time::Duration;

    pub use wstd::runtime::block_on;

    pub use super::wasm_iterate::plugin::{host, schedule, state, telemetry};
    pub use super::wasm_iterate::postgres::client as postgres;

    pub async fn sleep(duration: Duration) {
        // WASI counts nanoseconds in 64 bits, from the clock's own start.
        wstd::task::sleep(duration.min(Duration::from_nanos(u64::MAX / 2)).into()).await;
    }

    pub async fn finish(pending: postgres::Pending) -> Result<postgres::Rows, postgres::Error> {
        wstd::runtime::AsyncPollable::new(pending.subscribe()).wait_for().await;
        pending.wait()
    }
}
