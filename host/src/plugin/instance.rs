//! One live instance of a plugin, and one call of it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use wasmtime::{Store, UpdateDeadline, WasmBacktrace};

use super::program::Program;
use super::ticker;
use crate::capability::bindings::Everything;
use crate::capability::bindings::exports::wasm_iterate::plugin::iterate as wit;
use crate::capability::{MAX_HANDLES, MAX_HOST_CALL_BYTES, Sandbox};
use crate::clock::Moment;
use crate::outcome::{Failure, Next, Outcome};
use crate::supervisor::IterationClock;

/// A guest that yields this close to a deadline may never be resumed, so its backtrace is taken first.
const BACKTRACE_WINDOW: Duration = Duration::from_millis(250);

pub type CallContext = wit::Context;
type Returned = Result<wit::Next, wit::Failure>;

pub struct LiveInstance {
    pub store: Store<Sandbox>,
    handler: Option<Everything>,
    pub calls: u64,
    preemption: Arc<Preemption>,
}

#[derive(Default)]
struct Preemption {
    /// The guest has yielded its thread, and waits for nothing else.
    has_yielded: AtomicBool,
    /// Where it is, while it has yielded in its last moments.
    place: Mutex<Option<WasmBacktrace>>,
}

impl LiveInstance {
    /// Makes the store. The first call instantiates, so that start functions run under the deadlines.
    pub fn new(program: &Program, sandbox: Sandbox, clock: Arc<IterationClock>) -> Self {
        let script = sandbox.instance.inputs.script().cloned();
        let mut store = Store::new(program.engine(), sandbox);
        store.limiter(|sandbox| &mut sandbox.limits);
        store.set_hostcall_fuel(MAX_HOST_CALL_BYTES);
        store.set_max_component_handles(4 * MAX_HANDLES);

        // A computing guest yields on every tick. That keeps lanes fair, and lets the supervisor
        // stop it the way it stops a sleeping one: by dropping its future.
        let preemption = Arc::<Preemption>::default();
        let (shared, mut tick_at_deadline) = (preemption.clone(), None);
        store.epoch_deadline_callback(move |store| {
            let left = clock.due().since(Moment::now());
            if left < 2 * ticker::TICK && script.is_none() {
                tick_at_deadline.replace(ticker::extra_tick_after(left));
            }
            // A script's time may jump to a deadline at any tick.
            if script.is_some() || left < BACKTRACE_WINDOW {
                *shared.place.lock() = Some(WasmBacktrace::capture(&store));
            }
            shared.has_yielded.store(true, Relaxed);
            let (shared, scripted) = (shared.clone(), script.clone().map(|script| (script, clock.clone())));
            let pause = async move {
                if let Some((script, clock)) = scripted {
                    script.charge_for_computing(&clock).await;
                }
                tokio::task::yield_now().await;
                shared.has_yielded.store(false, Relaxed);
                *shared.place.lock() = None;
            };
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(pause)))
        });
        Self { store, handler: None, calls: 0, preemption }
    }

    #[inline]
    pub async fn call(
        &mut self,
        program: &Program,
        clock: &IterationClock,
        context: CallContext,
    ) -> wasmtime::Result<Returned> {
        self.calls += 1;
        self.store.set_epoch_deadline(1);
        let mut call = pin!(enter(&mut self.store, &mut self.handler, program, context));
        poll_fn(|cx| {
            clock.waits.set_blocked(false);
            let polled = ticker::ticking(|| call.as_mut().poll(cx));
            if polled.is_pending() {
                clock.waits.set_blocked(!self.preemption.has_yielded.load(Relaxed));
            }
            polled
        })
        .await
    }

    /// Where the guest was computing when its call was dropped.
    pub fn stopped_at(&self) -> Option<WasmBacktrace> {
        self.preemption.place.lock().take()
    }
}

#[inline]
async fn enter(
    store: &mut Store<Sandbox>,
    handler: &mut Option<Everything>,
    program: &Program,
    context: CallContext,
) -> wasmtime::Result<Returned> {
    let handler = match (handler, program) {
        (Some(handler), _) => handler,
        (none, Program::Handler(linked)) => none.insert(Box::pin(linked.instantiate_async(&mut *store)).await?),
        (_, command) => return Box::pin(run_command(&mut *store, command)).await,
    };
    handler.wasm_iterate_plugin_iterate().call_iterate(&mut *store, context).await
}

#[inline]
pub fn outcome(returned: Returned) -> Outcome {
    match returned {
        Ok(wit::Next::Wait) => Ok(Next::Wait),
        Ok(wit::Next::Now) => Ok(Next::Now),
        Ok(wit::Next::AfterMs(ms)) => Ok(Next::After(Duration::from_millis(ms))),
        Ok(wit::Next::Done) => Ok(Next::Done),
        Err(wit::Failure::Retry(message)) => Err(Failure::retry(message)),
        Err(wit::Failure::Fatal(message)) => Err(Failure::fatal(message)),
    }
}

/// Always ends in an exit, so that the instance is not used again.
async fn run_command(store: &mut Store<Sandbox>, program: &Program) -> wasmtime::Result<Returned> {
    let mut failed = false;
    if let Program::Command(linked) = program {
        failed = linked.instantiate_async(&mut *store).await?.wasi_cli_run().call_run(&mut *store).await?.is_err();
    } else if let Program::Module(linked) = program {
        let instance = linked.instantiate_async(&mut *store).await?;
        instance.get_typed_func::<(), ()>(&mut *store, "_start")?.call_async(&mut *store, ()).await?;
    }
    Err(wasmtime_wasi::I32Exit(failed.into()).into())
}
