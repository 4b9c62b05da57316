//! What supervision and the sandbox cost.

use std::process::Command;
use std::time::Duration;

use harness::{guest, output, repository};
use wasm_iterate::{Host, HostSettings, LoopSettings, Next};

use crate::chart;
use crate::floor::Floor;
use crate::measure::{against, best, extism, in_turns, per_iteration, row, runtime, scene, time, timed, wall_time};

const MANY: u32 = 2_000_000;

pub fn overhead() {
    let (scene, floor) = (scene(), Floor::new(&guest("empty"), "").unwrap());
    let command_line = |count, flags: &str| {
        per_iteration(count, |n| scene.run(guest("empty"), &format!("--log-level warn --max-iterations {n} {flags}")))
    };
    let node = || {
        output(Command::new("node").arg(repository().join("bench/node-loop.mjs")).arg("300000"))
            .trim()
            .parse::<f64>()
            .unwrap()
            / 1e9
    };
    let [node, bare, plain, file, library, native, listening, limited, journaled] = in_turns([
        &node,
        &|| floor.per_call(1, MANY),
        &|| command_line(MANY, ""),
        &|| {
            per_iteration(MANY, |n| {
                scene.loops(
                    "--log-level warn",
                    &format!("[loops.a]\nplugin = EMPTY\nwait-time = 0\nmax-iterations = {n}"),
                )
            })
        },
        &|| through_library(false),
        &|| through_library(true),
        &|| command_line(MANY, "--listen 127.0.0.1:0"),
        &|| command_line(MANY, "--limit 1"),
        &|| command_line(MANY, "--data-dir data"),
    ]);
    let extism = extism("calls").map(|times| [times[0], times[1]]);
    let mut bars = vec![
        ("bare Wasmtime call", bare),
        ("command line", plain),
        ("TOML file", file),
        ("library, plugin", library),
        ("library, native closure", native),
        ("Node baseline", node),
    ];
    bars.extend(extism.map(|[call, _]| ("Extism, with a timeout", call)));
    for (what, seconds) in &bars {
        row(
            &format!("empty iteration: {what}"),
            time(*seconds),
            format!("{:.2}× as fast as Node; {:.2}× the bare call", node / seconds, seconds / bare),
        );
    }
    chart::bars("iteration.svg", "One empty iteration (shorter is better)", &bars, 1..5);
    against("with `listen`", listening, "without", plain);
    against("with the journal", journaled, "without", plain);
    row("with a `limit`, in memory", time(limited), format!("{} more", time(limited - plain)));
    for format in ["text", "json"] {
        against(
            &format!("logged at `info` to a file, as {format}"),
            best(|| command_line(MANY / 4, &format!("--log-level info --log-format {format}"))),
            "unlogged",
            plain,
        );
    }

    let [fresh, bare] = in_turns([&|| command_line(50_000, "--instance fresh"), &|| floor.per_call(50_000, 1)]);
    against("fresh instance for each iteration", fresh, "bare Wasmtime", bare);
    extism.inspect(|[_, theirs]| row("the same in Extism", time(*theirs), format!("{:.1}× ours", theirs / fresh)));

    let floor = Floor::new(&guest("workloads"), "touch").unwrap();
    let [touch, bare] = in_turns([&|| workload("touch", 5, ""), &|| floor.per_call(1, 5)])
        .map(|time| time / f64::from(workloads::TOUCHES));
    against("`touch-watchdog`", touch, "a bare host call", bare);

    let [one, two] = in_turns([&|| workload("regex", 100, ""), &|| workload("regex", 100, "--concurrency 2")]);
    row("two computing lanes", format!("{:.2}× one lane", one / two), "");
    let floor = Floor::new(&guest("empty"), "").unwrap();
    let [one, two, one_bare, two_bare] = in_turns([
        &|| command_line(MANY, ""),
        &|| command_line(MANY, "--concurrency 2"),
        &|| floor.per_call(1, MANY),
        &|| floor.per_call_on_two_threads(MANY),
    ]);
    row(
        "two lanes of empty iterations",
        format!("{:.2}× one lane", one / two),
        format!("two threads of bare calls that share a counter: {:.2}× one", one_bare / two_bare),
    );

    let mut node =
        || timed(|| drop(output(Command::new("node").arg(repository().join("bench/node-loop.mjs")).arg("1"))));
    let (start, node) = (best(|| wall_time(scene.run(guest("empty"), "--max-iterations 1"))), best(&mut node));
    row(
        "start, one iteration and exit, cached",
        time(start),
        format!("{:.1}× as fast as Node ({})", node / start, time(node)),
    );
}

fn workload(name: &str, iterations: u32, flags: &str) -> f64 {
    let scene = scene();
    per_iteration(iterations, |n| {
        scene.run(guest("workloads"), &format!("--log-level warn --max-iterations {n} {flags}")).args(&["--", name])
    })
}

fn through_library(native: bool) -> f64 {
    runtime().block_on(async {
        let host = Host::new(HostSettings::default().cache_dir(repository().join("target/test-cache"))).unwrap();
        let settings = LoopSettings::new("bench").wait_time(Duration::ZERO).max_iterations(MANY.into());
        let new_loop = if native {
            host.native(settings, async |_| Ok(Next::Wait))
        } else {
            host.plugin(guest("empty"), settings).await
        };
        let start = std::time::Instant::now();
        new_loop.unwrap().start().ended().await;
        start.elapsed().as_secs_f64() / f64::from(MANY)
    })
}
