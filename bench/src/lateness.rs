//! How late kills, wake-ups and probes are, on an idle host and beside spinning guests.

use std::time::Duration;

use crate::measure::{extism, quantile, row, scene, time, timed};

const LIMIT: f64 = 0.1;
const SPINNERS: &str = "[loops.spinners]\nplugin = PUPPET\nconcurrency = 16\nwatchdog = 0\nargs = ['spin']";

pub fn run() {
    let victim = |script| {
        format!(
            "[loops.a]\nplugin = PUPPET\nwatchdog = {LIMIT}\nmax-failures = 0\nwait-time = 0.007\nwait-time-after-fail = 0\nargs = ['{script}']"
        )
    };
    for (what, toml) in [
        ("spinning", victim("spin")),
        ("asleep", victim("sleep 9999")),
        ("spinning beside 16 spinners", format!("{}\n{SPINNERS}", victim("spin"))),
    ] {
        let scene = scene();
        let mut host = scene.loops("", &toml).start();
        report(
            &format!("kill, {what}"),
            (0..50).map(|_| host.logs("iteration-failure").number("duration_ms") / 1e3 - LIMIT).collect(),
        );
    }
    extism("lateness").into_iter().for_each(|times| report("kill, spinning, in Extism", times));

    let scene = scene();
    let mut host = scene
        .loops("--listen 127.0.0.1:0", &format!("[loops.a]\nplugin = EMPTY\nwait-time = 0.05\n{SPINNERS}"))
        .start();
    let url = format!("http://{}/healthz", host.logs("listening").text("address"));
    let ends: Vec<_> = (0..60).map(|_| host.logs("iteration-success").time()).collect();
    report("a 50 ms loop beside 16 spinners", ends.windows(2).map(|pair| pair[1] - pair[0] - 0.05).collect());

    let client = reqwest::blocking::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
    let probe = |_| {
        std::thread::sleep(Duration::from_millis(10));
        timed(|| drop(client.get(&url).send().unwrap().error_for_status().unwrap()))
    };
    report("`/healthz` beside 16 spinners", (0..100).map(probe).collect());
}

fn report(what: &str, times: Vec<f64>) {
    let [least, median, most] = [0.0, 0.5, 1.0].map(|share| time(quantile(times.clone(), share)));
    row(what, format!("{median} at the median"), format!("from {least} to {most}"));
}
