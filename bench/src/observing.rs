//! What an open page and traces cost the host.

use std::time::Duration;

use harness::{Postgres, Signal, Web, guest, repository};

use crate::measure::{against, in_turns, per_iteration, row, scene, time};

const TOKEN: &str = "for-the-benchmark";
const PAGE_OPEN: Duration = Duration::from_secs(20);

pub fn run() {
    [100, 10_000].into_iter().for_each(page);
    traces();
}

fn page(count: u32) {
    let (scene, loops) = (scene(), (0..count).map(|index| format!("[loops.l{index}]\n")).collect::<String>());
    let toml = format!("[defaults]\nplugin = EMPTY\nwait-time = '1h'\n{loops}");
    let mut host = scene.loops("--listen 127.0.0.1:0", &toml).env("WASM_ITERATE_ADMIN_TOKEN", TOKEN).start();
    let url = format!("http://{}/", host.logs("listening").text("address"));
    (0..count).for_each(|_| drop(host.logs("iteration-success")));

    let script = format!("exec node {}/tests/tools/page/browser.js timeToUse", repository().display());
    let mut browser = scene.shell(&script).env("PAGE", url).env("TOKEN", TOKEN).env("BROWSER", "chromium").start();
    let usable = browser.process.find(|line| line.strip_prefix("usable after ")?.parse::<f64>().ok()).unwrap();
    let before = host.process.processor_time();
    std::thread::sleep(PAGE_OPEN);
    let share = (host.process.processor_time() - before) / PAGE_OPEN.as_secs_f64();
    browser.signal(Signal::USR2);
    browser.exits(0);
    row(
        &format!("the page of {count} loops is usable after"),
        time(usable / 1e3),
        format!("open, it takes {:.2}% of a core", share * 100.0),
    );
}

fn traces() {
    let (scene, collector, postgres) = (scene(), Web::start(), Postgres::start());
    let flags = format!("--log-level warn --postgres {}", postgres.url());
    for (what, plugin, count, script) in
        [("a small query", "puppet", 20_000, "sql.quiet select 1"), ("an empty iteration", "empty", 500_000, "")]
    {
        let with = |endpoint: &str| {
            per_iteration(count, |n| {
                let command = scene.run(guest(plugin), &format!("{flags} --max-iterations {n}")).args(&["--", script]);
                command.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint)
            })
        };
        let [traced, plain] = in_turns([&|| with(&format!("{}/", collector.url)), &|| with("")]);
        against(&format!("{what}, traced"), traced, "untraced", plain);
    }
}
