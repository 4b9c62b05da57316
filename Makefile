# Each target installs what it needs.

GUESTS := --workspace --exclude wasm-iterate --exclude wasm-iterate-sdk --exclude harness --exclude bench
WASM := target/guests/wasm32-wasip2/guest
export PATH := $(CURDIR)/target/tools/bin:$(CURDIR)/tests/tools/node_modules/.bin:$(PATH)

.PHONY: demo demo-page test soak fuzz lint deny package bench docs host guests setup wasm-target

demo: host guests
	target/debug/wasm-iterate run $(WASM)/demo.wasm --watchdog 1s --wait-time 300ms --max-iterations 5
	@echo "To watch it on the live page: make demo-page"

demo-page: host guests
	@echo "Open http://127.0.0.1:9464/#token=demo and press Ctrl-C to stop."
	WASM_ITERATE_ADMIN_TOKEN=demo target/debug/wasm-iterate run $(WASM)/demo.wasm --watchdog 3s \
		--listen 127.0.0.1:9464 --data-dir target/demo --log-level warn

test: setup guests
	cargo test --workspace --locked

soak: setup guests
	SOAK_MINUTES=5 cargo test --workspace --locked --lib -- simulation --nocapture
	SOAK_MINUTES=15 cargo test --workspace --locked --test e2e -- soak:: --nocapture

fuzz:
	tests/tools/fuzz

lint: setup wasm-target
	cargo fmt --all --check
	rustfmt --check --edition 2024 host/templates/rust/lib.rs bench/extism/src/main.rs
	cargo clippy --workspace --all-targets --locked -- -D warnings --cfg fuzzing
	cargo clippy $(GUESTS) --locked --target wasm32-wasip2 -- -D warnings
	tests/tools/check-features
	cargo build --workspace --all-targets --locked
	tests/tools/lint-scripts

deny:
	command -v cargo-deny || tests/tools/install-deny
	cargo deny --workspace check licenses bans

package: wasm-target
	tests/tools/check-package

# SECTIONS="iteration http" runs only those. The peer is optional, because it needs a Wasmtime of its own.
bench: setup guests
	cargo build --release --locked -p wasm-iterate -p bench
	-cargo build --release --locked --manifest-path bench/extism/Cargo.toml --target-dir target/extism
	target/release/bench $(SECTIONS)

docs:
	UPDATE_DOCS=1 cargo test --workspace --lib config::reference

host:
	cargo build --locked

guests: wasm-target
	cargo build $(GUESTS) --locked --profile guest --target wasm32-wasip2 --target-dir target/guests

setup:
	tests/tools/setup

wasm-target:
	@rustup target list --installed | grep -qx wasm32-wasip2 || rustup target add wasm32-wasip2
