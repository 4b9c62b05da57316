//! Computation in a new Rust project, beside the same code natively.

use harness::repository;

use crate::floor::Floor;
use crate::measure::{in_turns, per_iteration, row, scene, time, timed, wall_time};

const ITERATIONS: u32 = 40;

pub fn run() {
    let (scene, source) = (scene(), repository().join("bench/workloads"));
    let manifest = std::fs::read_to_string(source.join("Cargo.toml")).unwrap();
    let libraries = manifest.split("[dependencies]\n").nth(1).unwrap().split("wasm-iterate-sdk").next().unwrap();
    scene.command("new work").exits(0);
    let own = scene.read("work/Cargo.toml").replace("[dependencies]\n", &format!("[dependencies]\n{libraries}"));
    scene.write("work/Cargo.toml", own);
    std::fs::copy(source.join("src/lib.rs"), scene.path("work/src/lib.rs")).unwrap();
    let target = repository().join("target/bench-project");
    wall_time(scene.command("build work").env("CARGO_TARGET_DIR", &target));
    let plugin = target.join("wasm32-wasip2/release/work.wasm");

    let mut product = 1.0;
    for name in workloads::NAMES {
        let floor = Floor::new(&plugin, name).unwrap();
        let command = |n| scene.run(&plugin, &format!("--log-level warn --max-iterations {n}")).args(&["--", name]);
        let native = || timed(|| (0..ITERATIONS).for_each(|_| workloads::compute(name).unwrap()));
        let [ours, bare, native] =
            in_turns([&|| per_iteration(ITERATIONS, command), &|| floor.per_call(1, ITERATIONS), &|| {
                native() / f64::from(ITERATIONS)
            }]);
        row(name, time(ours), format!("{:.2}× Wasmtime with epochs; {:.2}× native", ours / bare, ours / native));
        product *= ours / native;
    }
    row("their geometric mean", "", format!("{:.2}× native", product.powf(1.0 / workloads::NAMES.len() as f64)));
}
