//! What loops cost while they wait, and how that grows.

use std::fs;
use std::time::{Duration, Instant};

use harness::{Host, Signal, guest};

use crate::floor::Floor;
use crate::measure::{best, loop_tables, row, scene, time, timed};

pub fn run() {
    let scene = scene();
    for wait in ["1h", "1s"] {
        let mut host = scene.run(guest("empty"), &format!("--wait-time {wait}")).start();
        host.logs("iteration-success");
        std::thread::sleep(Duration::from_millis(500));
        let before = wake_ups(&host);
        std::thread::sleep(Duration::from_secs(5));
        let rate = (wake_ups(&host) - before) as f64 / 5.0;
        row(
            &format!("one loop with `wait-time` {wait}"),
            format!("{:.1} MiB", host.gauge("VmRSS") as f64 / 1024.0),
            format!("{rate:.1} thread wake-ups a second"),
        );
    }

    many_loops("reuse", &[100, 1000, 10_000]);
    bare_instances(1000);
    many_loops("fresh", &[10_000, 100_000]);
}

fn bare_instances(count: u32) {
    let floor = Floor::new(&guest("empty"), "").unwrap();
    // Or the instances would move into memory that earlier work has freed, and that is counted already.
    // SAFETY: it takes no pointer, and may be called at any time.
    unsafe { libc::malloc_trim(0) };
    let before = harness::gauge(std::process::id(), "VmRSS");
    let _instances = floor.resting(count);
    let each = (harness::gauge(std::process::id(), "VmRSS") - before) as f64 / f64::from(count);
    row(&format!("the floor: {count} instances in bare Wasmtime"), format!("{each:.1} KiB each"), "");
}

fn many_loops(instance: &str, counts: &[u32]) {
    let (scene, mut alone) = (scene(), 0);
    for &count in [1].iter().chain(counts) {
        let loops = loop_tables(count);
        let toml = format!("[defaults]\nplugin = EMPTY\nwait-time = '1h'\ninstance = '{instance}'\n{loops}");
        let invocation = scene.loops("--listen 127.0.0.1:0", &toml);
        let (start, mut host) = (Instant::now(), invocation.start());
        let url = format!("http://{}/metrics", host.logs("listening").text("address"));
        (0..count).for_each(|_| drop(host.logs("iteration-success")));
        let (started, memory) = (start.elapsed().as_secs_f64(), host.gauge("VmRSS"));
        if count == 1 {
            alone = memory;
            continue;
        }
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let scrape = best(|| timed(|| drop(client.get(&url).send().unwrap().bytes().unwrap())));
        let drain = timed(|| {
            host.signal(Signal::TERM);
            assert!(host.process.wait().success());
        });
        row(
            &format!("{count} loops with `instance = {instance}`"),
            format!("{:.1} KiB each", (memory - alone) as f64 / f64::from(count - 1)),
            format!(
                "all have run once after {}; a scrape takes {}, and a drain {}",
                time(started),
                time(scrape),
                time(drain)
            ),
        );
    }
}

fn wake_ups(host: &Host) -> u64 {
    let threads = fs::read_dir(format!("/proc/{}/task", host.process.id())).unwrap();
    let switches = |status: String| {
        status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")?.trim().parse::<u64>().ok())
    };
    threads.filter_map(|thread| switches(fs::read_to_string(thread.ok()?.path().join("status")).ok()?)).sum()
}
