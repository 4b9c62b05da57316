//! Stated limits, just under and past them. Those on handles, results and metrics are tested beside their features.

use std::fs::File;

use harness::guest;

use crate::support::{module, scene, wat};

#[test]
fn files_and_names() {
    let scene = scene();
    let check = |toml: &str| {
        scene.write_loops(toml);
        scene.command("check loops.toml")
    };
    let named = |bytes| format!("[loops.{}]\nplugin = EMPTY\n", "n".repeat(bytes));
    check(&named(128)).exits(0);
    check(&named(129)).exits(2).mentions("128 bytes");
    check(&format!("{}#{}", named(1), "x".repeat((32 << 20) - 1000))).exits(0);
    File::create(scene.path("huge.toml")).unwrap().set_len(100 << 30).unwrap();
    scene.command("check huge.toml").exits(2).mentions("32MiB");

    let secret = format!("{}env = {{ A = {{ file = 'secret' }} }}", named(1));
    for (size, status) in [(1 << 20, 0), ((1 << 20) + 1, 2), (100 << 30, 2)] {
        File::create(scene.path("secret")).unwrap().set_len(size).unwrap();
        check(&secret).exits(status);
    }
    scene.run(guest("empty"), "--concurrency 100001").exits(2).mentions("100000 lanes");
}

#[test]
fn too_few_open_files_are_refused_with_the_fix() {
    let script =
        format!("ulimit -n 100; exec $HOST run {} --concurrency 200 --allow-tcp a:1", guest("empty").display());
    scene().shell(&script).exits(2).mentions("ulimit -Hn");
}

#[test]
fn tables_and_data_in_one_call() {
    let scene = scene();
    for (growth, status) in [(199_999, 0), (200_000, 1)] {
        let body = format!(
            "(if (i32.lt_s (table.grow (ref.null func) (i32.const {growth})) (i32.const 0)) (then unreachable))"
        );
        scene.run(wat(&scene, "table.wasm", &module(&body)), "--max-iterations 1").exits(status).omits("\"trap\"");
    }
    let log =
        scene.puppet("--max-iterations 2", &["@1 try state.fill k 33000000", "@2 try state.fill k 100000000"]).exits(1);
    assert_eq!(log.mentions("may have 1MiB").mentions("32MiB to the host").outcomes(), ["success", "memory"]);
}

#[test]
fn a_long_failure_message_is_cut_short() {
    let log = scene().puppet("--max-iterations 1", &[&format!("retry {}", "é".repeat(50_000))]).exits(1);
    assert_eq!(log.failure().text("message").len(), 16_384 + "…".len());
}

#[test]
fn keys_in_one_listing_and_reads_in_one_iteration() {
    let scene = scene();
    let entries: serde_json::Map<_, _> =
        (0..10_000).map(|index| (format!("a{index}"), "".into())).chain([("b".into(), "".into())]).collect();
    scene.write("export.json", serde_json::json!({ "format": 1, "loops": { "puppet": entries } }).to_string());
    scene.command("state import export.json").exits(0);
    let log = scene
        .puppet(
            "--watchdog 0",
            &["state.keys a", "try state.keys ", "state.scan 100000", "say under", "try state.get more", "done"],
        )
        .exits(0);
    assert_eq!(
        log.mentions("a9999").mentions("may list 10000").mentions("under").mentions("may read 100000").outcomes(),
        ["success"]
    );
}
