//! Fifty real hosts on one Redis, and on one Postgres.

use std::collections::BTreeSet;
use std::time::Duration;

use harness::{Host, Log, Postgres, Record, Redis, Signal, peak};

use crate::measure::{loop_tables, row, scene};

const HOSTS: usize = 50;
const LIMIT: i32 = 10;
/// Two leases.
const SPAN: f64 = 20.0;
/// Redis grants nothing for the first lease.
const START: Duration = Duration::from_secs(15);

/// Each host has idle limited loops, a scheduled job, and two lanes of a loop that always has work.
struct Load {
    idle_loops: u32,
    job_seconds: u32,
    busy_millis: u32,
}

const LIGHT: Load = Load { idle_loops: 5, job_seconds: 10, busy_millis: 500 };
const HEAVY: Load = Load { idle_loops: 20, job_seconds: 1, busy_millis: 50 };

pub fn run() {
    for (name, load) in [("light", LIGHT), ("heavy", HEAVY)] {
        let redis = Redis::start();
        let clients = || redis.run::<String>("CLIENT LIST").lines().count();
        let fleet = format!("--redis {}", redis.url());
        measure(&format!("Redis, {name}"), &fleet, &load, || redis.processor_time(), clients);

        let mut postgres = Postgres::start();
        postgres.restart_with(&[], &["--max-connections=400"]);
        let sql = postgres.connect();
        let clients = || sql.run("select count(*) from pg_stat_activity where usename is not null").parse().unwrap();
        let fleet = format!("--state-store {}", postgres.url());
        measure(&format!("Postgres, {name}"), &fleet, &load, || postgres.processor_time(), clients);
    }
}

fn measure(server: &str, fleet: &str, load: &Load, processor_time: impl Fn() -> f64, clients: impl Fn() -> usize) {
    let Load { idle_loops, job_seconds, busy_millis } = load;
    let toml = format!(
        "[defaults]\nplugin = PUPPET\nlimit = 1\nwait-time = '1h'\n{}\
         [loops.job]\nschedule = '*/{job_seconds} * * * * *'\n\
         [loops.busy]\nlimit = {LIMIT}\nconcurrency = 2\nwait-time = 0\n\
         args = ['clock enter {{i}}', 'sleep {busy_millis}', 'clock leave {{i}}']",
        loop_tables(*idle_loops)
    );
    let scenes: Vec<_> = (0..HOSTS).map(|_| scene()).collect();
    let mut hosts: Vec<_> = scenes.iter().map(|scene| scene.loops(fleet, &toml).start()).collect();
    hosts.iter_mut().for_each(|host| drop(host.logs("started")));
    std::thread::sleep(START);
    let (from, before) = (harness::now(), processor_time());
    std::thread::sleep(Duration::from_secs_f64(SPAN));
    let (share, clients) = ((processor_time() - before) / SPAN, clients());
    hosts.iter().for_each(|host| host.signal(Signal::TERM));
    let logs: Vec<_> = hosts.into_iter().map(|host| Host::exits(host, 0)).collect();

    let during = |event| -> Vec<&Record> {
        let all = logs.iter().flat_map(|log| log.all(event));
        all.filter(|record| (from..from + SPAN).contains(&record.time())).collect()
    };
    let busy: Vec<_> = during("iteration-success").into_iter().filter(|record| record["loop"] == "busy").collect();
    let used = busy.iter().map(|record| record.number("duration_ms") / 1e3).sum::<f64>() / (f64::from(LIMIT) * SPAN);
    let runs = during("run-ended");
    let times: BTreeSet<_> = runs.iter().map(|run| run.text("scheduled_for")).collect();
    let only_busy = |log: &Log| Log {
        text: String::new(),
        records: log.records.iter().filter(|record| record["loop"] == "busy").cloned().collect(),
    };
    row(
        &format!("{HOSTS} hosts on {server}"),
        format!("{:.0}% of a core, {clients} connections; slots {:.0}% used", share * 100.0, used * 100.0),
        format!(
            "at most {} of {LIMIT} at once, {} failures; {} runs for {} times, {} missed",
            peak(&logs.iter().map(only_busy).collect::<Vec<_>>()),
            logs.iter().map(|log| log.all("iteration-failure").len()).sum::<usize>(),
            runs.len(),
            times.len(),
            during("run-missed").len()
        ),
    );
}
