//! Compiling has limits, and can be withdrawn.

use harness::{Signal, eventually};

use crate::support::{module, scene, wat};

/// Some 100 kB that take minutes and gigabytes to compile, because every local is live through every loop.
fn slow_to_compile() -> String {
    const COUNT: usize = 12_000;
    let uses: String = (0..COUNT).map(|local| format!("(i32.store (i32.const 0) (local.get {local}))")).collect();
    module(&format!("(local {}) {} {uses}", "i32 ".repeat(COUNT), "(loop (br_if 0 (local.get 0)))".repeat(COUNT)))
}

#[test]
fn a_compilation_past_its_time_or_its_memory_is_refused() {
    let scene = scene();
    let plugin = wat(&scene, "p.wasm", &slow_to_compile());
    scene.run(plugin, "--max-compile-time 1s").exits(2).mentions("max-compile-time (1s)");
    scene.run(plugin, "--max-compile-memory 200MiB").exits(2).mentions("max-compile-memory (200MiB)");
}

#[test]
fn running_out_of_memory_rejects_a_reload_and_spares_the_host() {
    let scene = scene();
    let mut host =
        scene.run(wat(&scene, "p.wasm", &module("")), "--wait-time 10ms --max-compile-memory 200MiB").start();
    host.logs("iteration-success");
    wat(&scene, "p.wasm", &slow_to_compile());
    host.signal(Signal::HUP);
    assert!(host.logs("reload-rejected").text("message").contains("max-compile-memory"));
    host.succeeds_anew("p");
    host.drain();
}

#[test]
fn a_later_reload_withdraws_a_compilation_or_takes_it_over() {
    let scene = scene();
    let mut host =
        scene.run(wat(&scene, "p.wasm", &module("")), "--wait-time 100ms --log-level debug --cache-dir cold").start();
    let children = format!("/proc/{0}/task/{0}/children", host.process.id());
    let has_compiler = || !std::fs::read_to_string(&children).unwrap().is_empty();
    host.logs("iteration-success");
    wat(&scene, "p.wasm", &slow_to_compile());
    host.signal(Signal::HUP);
    host.says("compiling");
    host.signal(Signal::HUP);
    host.says("still working on p.wasm after 5s");
    assert!(has_compiler());

    wat(&scene, "p.wasm", &module("(call $print)"));
    host.signal(Signal::HUP);
    host.says("hi");
    eventually("the compiler's process has ended", || (!has_compiler()).then_some(()));
    assert_eq!(host.drain().omits("reload-rejected").text.matches("compiling p.wasm").count(), 3);
}
