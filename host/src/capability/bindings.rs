//! Rust for the WIT.

wasmtime::component::bindgen!({
    path: "wit",
    inline: "
        package wasm-iterate:host;
        world everything {
            include wasm-iterate:plugin/plugin@0.1.0;
            include wasm-iterate:postgres/imports@0.1.0;
        }
    ",
    world: "wasm-iterate:host/everything",
    imports: {
        "wasm-iterate:plugin/state": async,
        "wasm-iterate:plugin/telemetry.log": async,
        "wasm-iterate:postgres/client.[method]pending.wait": async | trappable,
        "wasm-iterate:postgres/client.[method]pending.column-types": async | trappable,
        "wasm-iterate:postgres/client": trappable,
    },
    exports: { default: async },
    with: {
        "wasi:io/poll": wasmtime_wasi::p2::bindings::io::poll,
        "wasm-iterate:postgres/client.pending": super::postgres::Pending,
        "wasm-iterate:postgres/client.transaction": super::postgres::Transaction,
    },
});
