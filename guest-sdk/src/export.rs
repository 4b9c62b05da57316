//! What [`handler!`](crate::handler) expands to.

use log::kv::{Key, Value, VisitSource};

pub use crate::bindings::exports::wasm_iterate::plugin::iterate as wit;
use crate::bindings::wasm_iterate::plugin::telemetry::Level;
pub use crate::bindings::{export_world, exports};
use crate::{Context, Failure, Next, Result, sys};

/// Makes a function the plugin's handler. It takes a [`Context`] and returns a [`Result`], and may be `async`.
#[macro_export]
macro_rules! handler {
    ($function:expr) => {
        const _: () = {
            struct Plugin;

            impl $crate::export::wit::Guest for Plugin {
                fn iterate(context: $crate::export::wit::Context) -> $crate::export::Returned {
                    $crate::export::call($function, context)
                }
            }

            // Natively nothing is exported, and the handler would be reported as dead code.
            let _ = <Plugin as $crate::export::wit::Guest>::iterate;
            #[cfg(target_arch = "wasm32")]
    $crate::export::export_world!(Plugin with_types_in $crate::export);
        };
    };
}

pub type Returned = Result<wit::Next, wit::Failure>;

/// A plain or an async handler. `Kind` only keeps the two implementations apart.
pub trait Handler<Kind> {
    fn call(self, context: Context) -> Result;
}

pub struct Plain;
pub struct Async;

impl<F: FnOnce(Context) -> Result> Handler<Plain> for F {
    fn call(self, context: Context) -> Result {
        self(context)
    }
}

impl<F: FnOnce(Context) -> Work, Work: Future<Output = Result>> Handler<Async> for F {
    fn call(self, context: Context) -> Result {
        sys::block_on(self(context))
    }
}

pub fn call<Kind>(
    handler: impl Handler<Kind>,
    wit::Context { iteration, lane, consecutive_failures }: wit::Context,
) -> Returned {
    if log::set_logger(&HostLog).is_ok() {
        log::set_max_level(log::LevelFilter::Trace);
    }
    match handler.call(Context { iteration, lane, consecutive_failures }) {
        Ok(Next::Wait) => Ok(wit::Next::Wait),
        Ok(Next::Now) => Ok(wit::Next::Now),
        Ok(Next::After(wait)) => Ok(wit::Next::AfterMs(crate::context::milliseconds(wait))),
        Ok(Next::Done) => Ok(wit::Next::Done),
        Err(Failure::Retry(message)) => Err(wit::Failure::Retry(message)),
        Err(Failure::Fatal(message)) => Err(wit::Failure::Fatal(message)),
    }
}

struct HostLog;

impl log::Log for HostLog {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let level = match record.level() {
            log::Level::Trace => Level::Trace,
            log::Level::Debug => Level::Debug,
            log::Level::Info => Level::Info,
            log::Level::Warn => Level::Warn,
            log::Level::Error => Level::Error,
        };
        let mut fields = Fields(Vec::new());
        let _keep_what_was_visited = record.key_values().visit(&mut fields);
        sys::telemetry::log(level, &record.args().to_string(), &fields.0);
    }

    fn flush(&self) {}
}

struct Fields(Vec<(String, String)>);

impl VisitSource<'_> for Fields {
    fn visit_pair(&mut self, key: Key<'_>, value: Value<'_>) -> Result<(), log::kv::Error> {
        self.0.push((key.to_string(), value.to_string()));
        Ok(())
    }
}
