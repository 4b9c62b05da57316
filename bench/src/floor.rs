//! The floor: Wasmtime calling a plugin with epochs on, and no supervision.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, Store, StoreContextMut};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use self::exports::wasm_iterate::plugin::iterate::Context;
use crate::measure::{runtime, timed};

wasmtime::component::bindgen!({
    path: "../wit",
    inline: "package wasm-iterate:bench; world bare { export wasm-iterate:plugin/iterate@0.1.0; }",
    world: "wasm-iterate:bench/bare",
    exports: { default: async },
});

pub struct Floor {
    linked: BarePre<Data>,
    argument: &'static str,
}

struct Data {
    wasi: WasiCtx,
    table: ResourceTable,
    touched: bool,
}

impl WasiView for Data {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl Floor {
    pub fn new(plugin: &Path, argument: &'static str) -> wasmtime::Result<Self> {
        let mut pool = PoolingAllocationConfig::new();
        pool.linear_memory_keep_resident(4 << 20).table_keep_resident(4 << 20).pagemap_scan(Enabled::Auto);
        let engine = Engine::new(Config::new().epoch_interruption(true).allocation_strategy(pool))?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        linker.instance("wasm-iterate:plugin/telemetry@0.1.0")?.func_new("log", |_, _, _, _| Ok(()))?;
        linker.instance("wasm-iterate:plugin/host@0.1.0")?.func_wrap(
            "touch-watchdog",
            |mut store: StoreContextMut<'_, Data>, ()| {
                store.data_mut().touched = true;
                Ok(())
            },
        )?;
        Ok(Self { linked: BarePre::new(linker.instantiate_pre(&Component::from_file(&engine, plugin)?)?)?, argument })
    }

    /// The time of one call, where each of `instances` is called `calls` times.
    pub fn per_call(&self, instances: u32, calls: u32) -> f64 {
        self.per_numbered_call(instances, calls, |call| call)
    }

    /// The same for two threads together, whose calls take their numbers from one counter, as a loop's lanes do.
    pub fn per_call_on_two_threads(&self, calls: u32) -> f64 {
        let counter = AtomicU64::new(1);
        let half = || self.per_numbered_call(1, calls / 2, |_| counter.fetch_add(1, Relaxed));
        std::thread::scope(|scope| {
            let other = scope.spawn(half);
            half().max(other.join().unwrap()) / 2.0
        })
    }

    fn per_numbered_call(&self, instances: u32, calls: u32, number: impl Fn(u64) -> u64) -> f64 {
        let work = async {
            for _ in 0..instances {
                let wasi = WasiCtx::builder().args(&["floor", self.argument]).build();
                let mut store =
                    Store::new(self.linked.engine(), Data { wasi, table: ResourceTable::new(), touched: false });
                store.set_epoch_deadline(1);
                let plugin = self.linked.instantiate_async(&mut store).await.unwrap();
                for iteration in (1..=calls.into()).map(&number) {
                    let context = Context { iteration, lane: 0, consecutive_failures: 0 };
                    plugin.wasm_iterate_plugin_iterate().call_iterate(&mut store, context).await.unwrap().unwrap();
                }
            }
        };
        let runtime = runtime();
        timed(|| runtime.block_on(work)) / f64::from(instances * calls)
    }
}
