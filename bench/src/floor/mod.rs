//! The floor: Wasmtime calling a plugin with epochs on, and no supervision.

mod http;
mod postgres;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Mutex;
use tokio_postgres::Client;
use wasmtime::component::{Component, HasSelf, Linker, ResourceTable};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, Store, StoreContextMut};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use self::exports::wasm_iterate::plugin::iterate::Context;
use crate::cost::Cost;
use crate::measure::{runtime, timed};

wasmtime::component::bindgen!({
    path: "../wit",
    inline: "
        package wasm-iterate:bench;
        world bare {
            import wasm-iterate:postgres/client@0.1.0;
            export wasm-iterate:plugin/iterate@0.1.0;
        }
    ",
    world: "wasm-iterate:bench/bare",
    imports: { default: trappable },
    exports: { default: async },
    with: {
        "wasi:io/poll": wasmtime_wasi::p2::bindings::io::poll,
        "wasm-iterate:postgres/client.pending": postgres::Pending,
        "wasm-iterate:postgres/client.transaction": postgres::Transaction,
    },
});

pub struct Floor {
    linked: BarePre<Data>,
    argument: String,
}

struct Instance {
    plugin: Bare,
    store: Store<Data>,
}

struct Data {
    wasi: WasiCtx,
    table: ResourceTable,
    touched: bool,
    http: Option<(WasiHttpCtx, http::Sender)>,
    postgres: Option<Arc<Client>>,
}

impl WasiHttpView for Data {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let (ctx, hooks) = self.http.get_or_insert_with(|| (WasiHttpCtx::new(), http::Sender::default()));
        WasiHttpCtxView { ctx, hooks, table: &mut self.table }
    }
}

impl WasiView for Data {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

impl Floor {
    pub fn new(plugin: &Path, argument: &str) -> wasmtime::Result<Self> {
        let mut pool = PoolingAllocationConfig::new();
        pool.linear_memory_keep_resident(4 << 20).table_keep_resident(4 << 20).pagemap_scan(Enabled::Auto);
        pool.total_core_instances(u32::MAX).total_tables(4000);
        let engine = Engine::new(Config::new().epoch_interruption(true).allocation_strategy(pool))?;
        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        wasm_iterate::postgres::client::add_to_linker::<_, HasSelf<_>>(&mut linker, |data| data)?;
        linker.instance("wasm-iterate:plugin/telemetry@0.1.0")?.func_new("log", |_, _, _, _| Ok(()))?;
        linker.instance("wasm-iterate:plugin/host@0.1.0")?.func_wrap(
            "touch-watchdog",
            |mut store: StoreContextMut<'_, Data>, ()| {
                store.data_mut().touched = true;
                Ok(())
            },
        )?;
        let component = Component::from_file(&engine, plugin)?;
        linker.define_unknown_imports_as_traps(&component)?;
        Ok(Self { linked: BarePre::new(linker.instantiate_pre(&component)?)?, argument: argument.to_owned() })
    }

    /// The cost of a call that waits for a server. `postgres` gives the connection for its statements, if it has any.
    pub fn cost(&self, calls: u32, postgres: impl Future<Output = Option<Arc<Client>>>) -> Cost {
        Cost::of_native(calls, async {
            let mut instance = self.instantiate().await;
            instance.store.data_mut().postgres = postgres.await;
            let instance = Arc::new(Mutex::new(instance));
            move |calls: u32| {
                let instance = instance.clone();
                async move { instance.lock().await.iterate(1..=calls.into()).await }
            }
        })
    }

    /// Instances that have each been called once. The pool has room for 1,000.
    pub fn resting(&self, count: u32) -> impl Sized {
        let (runtime, mut instances) = (runtime(), Vec::new());
        for _ in 0..count {
            let instance = instances.push_mut(runtime.block_on(self.instantiate()));
            runtime.block_on(instance.iterate(1..=1));
        }
        instances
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
                self.instantiate().await.iterate((1..=calls.into()).map(&number)).await;
            }
        };
        let runtime = runtime();
        timed(|| runtime.block_on(work)) / f64::from(instances * calls)
    }

    async fn instantiate(&self) -> Instance {
        let wasi = WasiCtx::builder().args(&["floor", &self.argument]).build();
        let data = Data { wasi, table: ResourceTable::new(), touched: false, http: None, postgres: None };
        let mut store = Store::new(self.linked.engine(), data);
        store.set_epoch_deadline(1);
        Instance { plugin: self.linked.instantiate_async(&mut store).await.unwrap(), store }
    }
}

impl Instance {
    async fn iterate(&mut self, iterations: impl Iterator<Item = u64>) {
        for iteration in iterations {
            let context = Context { iteration, lane: 0, consecutive_failures: 0 };
            self.plugin.wasm_iterate_plugin_iterate().call_iterate(&mut self.store, context).await.unwrap().unwrap();
        }
    }
}
