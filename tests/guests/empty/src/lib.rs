//! A handler that does nothing.

wasm_iterate_sdk::handler!(|_| Ok(wasm_iterate_sdk::Next::Wait));
