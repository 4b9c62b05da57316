# `make demo` and `make test` each install what they need.

GUESTS := --workspace --exclude wasm-iterate --exclude wasm-iterate-sdk --exclude harness --exclude bench
WASM := target/guests/wasm32-wasip2/guest

.PHONY: demo demo-page test lint bench docs setup guests host wasm-target

demo: host guests
	target/debug/wasm-iterate run $(WASM)/demo.wasm --watchdog 1s --wait-time 300ms --max-iterations 5
	@echo "To watch loops on the live page: make demo-page"

test: setup guests
	cargo test --workspace --locked

guests: wasm-target
	cargo build $(GUESTS) --locked --profile guest --target wasm32-wasip2 --target-dir target/guests

host:
	cargo build --locked

wasm-target:
	@rustup target list --installed | grep -qx wasm32-wasip2 || rustup target add wasm32-wasip2
