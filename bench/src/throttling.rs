//! A greedy loop and a latency-sensitive client on one Postgres, with and without throttling.

use std::time::{Duration, Instant};

use harness::Postgres;

use crate::chart::{self, Panel};
use crate::measure::{quantile, row, scene, time, timed};

const LANES: u32 = 24;
/// Seconds of database time in a window of one second.
const BUDGET: f64 = 2.0;
const WINDOWS: usize = 50;
/// The window in which the loop's query becomes cheap.
const RELIEF: usize = 20;

#[derive(Default)]
struct Series {
    limit: Vec<f64>,
    db_time: Vec<f64>,
    latency: Vec<f64>,
}

pub fn run() {
    let (without, with) = (observe(""), observe(&format!("--db-time-budget {BUDGET} --db-connection-budget 4")));
    let within = with.db_time.iter().position(|seconds| *seconds <= BUDGET).unwrap();
    let back = with.limit[RELIEF..].iter().position(|limit| *limit == f64::from(LANES));
    row("within `db-time-budget`", format!("after {within} windows"), format!("from {LANES} lanes"));
    row(
        "back at its maximum",
        back.map_or("never".into(), |windows| format!("after {windows} windows")),
        "once its query is cheap again",
    );
    let [before, after] =
        [&without, &with].map(|series| time(quantile(series.latency[10..RELIEF].to_vec(), 0.5) / 1e3));
    row("the client's 95th percentile under load", format!("{after} with throttling"), format!("{before} without"));
    chart::lines(
        "throttling.svg",
        ["without throttling", "with throttling"],
        (RELIEF, "the loop's query becomes cheap"),
        &[
            Panel { title: "limit (iterations at once)", series: [without.limit, with.limit] },
            Panel {
                title: "database time in the window (s); the budget is 2",
                series: [without.db_time, with.db_time],
            },
            Panel {
                title: "the other client's latency, 95th percentile (ms)",
                series: [without.latency, with.latency],
            },
        ],
    );
}

fn observe(budgets: &str) -> Series {
    let (scene, postgres) = (scene(), Postgres::start());
    let client = postgres.connect();
    client.run("create table backlog as select 400000 as size");
    let flags = format!(
        "--postgres {} --concurrency {LANES} --limit {LANES} --wait-time 100ms --throttle-window 1s --listen 127.0.0.1:0 {budgets}",
        postgres.url()
    );
    let mut host = scene
        .puppet(&flags, &["sql.quiet select count(*) from (select generate_series(1, size) from backlog) as work"])
        .start();
    let url = format!("http://{}/metrics", host.logs("listening").text("address"));
    host.logs("started");

    let (http, start) = (reqwest::blocking::Client::builder().no_proxy().build().unwrap(), Instant::now());
    let (mut series, mut total) = (Series::default(), 0.0);
    for window in 0..WINDOWS {
        if window == RELIEF {
            client.run("update backlog set size = 1");
        }
        let mut latencies = Vec::new();
        while latencies.is_empty() || start.elapsed().as_secs() <= window as u64 {
            latencies.push(1e3 * timed(|| drop(client.run("select count(*) from generate_series(1, 20000)"))));
            std::thread::sleep(Duration::from_millis(10));
        }
        let metrics = http.get(&url).send().unwrap().text().unwrap();
        let metric = |name| {
            metrics.lines().find_map(|line| line.strip_prefix(name)?.rsplit(' ').next()?.parse::<f64>().ok()).unwrap()
        };
        let earlier = std::mem::replace(&mut total, metric("wasm_iterate_db_time_seconds_total{"));
        series.limit.push(metric("wasm_iterate_limit{"));
        series.db_time.push(total - earlier);
        series.latency.push(quantile(latencies, 0.95));
    }
    series
}
