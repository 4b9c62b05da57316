//! Calls every import of the WIT as 0.1.0 published it, so that a change that would break shipped
//! plugins fails a test. Never edit the copy in `wit/`.
#![cfg(target_arch = "wasm32")]
#![expect(missing_docs, reason = "generated code")]

wit_bindgen::generate!({
    path: "wit",
    inline: "
        package test:frozen;
        world everything {
            include wasm-iterate:plugin/plugin@0.1.0;
            include wasm-iterate:postgres/imports@0.1.0;
        }
    ",
    world: "test:frozen/everything",
    generate_all,
});

use exports::wasm_iterate::plugin::iterate::{Context, Failure, Guest, Next};
use wasm_iterate::plugin::{host, state, telemetry};
use wasm_iterate::postgres::client::{self, Scalar, Transaction, Value};

struct Plugin;

impl Guest for Plugin {
    fn iterate(context: Context) -> Result<Next, Failure> {
        assert_eq!((context.iteration, context.lane, context.consecutive_failures), (1, 0, 0));
        host::touch_watchdog();
        host::retry_after_ms(1);
        assert!(!host::stop_requested() && host::time_left_ms().is_some());

        state::set("a", b"1").and(state::delete("b")).and(state::checkpoint()).unwrap();
        assert_eq!(
            (state::get("a").unwrap(), state::keys("", None, 9).unwrap()),
            (Some(b"1".into()), vec!["a".into()])
        );

        let pending = client::query("select $1", &[Value::Scalar(Scalar::Integer(7))]);
        pending.subscribe().block();
        assert!(matches!(pending.wait().unwrap().rows[0][0], Value::Scalar(Scalar::Integer(7))));
        let (kept, undone) = (Transaction::new(), Transaction::new());
        for pending in [
            client::execute("select", &[]),
            kept.query("select", &[]),
            kept.commit(),
            undone.execute("select", &[]),
            undone.rollback(),
        ] {
            pending.wait().unwrap();
        }

        telemetry::counter_add("calls", &[], 1.0);
        telemetry::gauge_set("level", &[], 1.0);
        telemetry::log(telemetry::Level::Info, "every import answered", &[]);
        Ok(Next::Done)
    }
}

export!(Plugin);
