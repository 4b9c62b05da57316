//! Seeded chaos. These run for seconds, or under `make soak` for as long as `SOAK_MINUTES` says.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use harness::{Host, Invocation, Log, Postgres, Redis, Signal, Web, Wire, free_port, peak};

use crate::plugins::example_service;
use crate::support::scene;

const LOOPS: &str = r#"
lease = "1s"
[defaults]
plugin = PUPPET
max-failures = 0
wait-time = "300ms"
wait-time-after-fail = 0
watchdog = "50ms"
record = "kept"
[loops.spins]
args = ["spin"]
[loops.sleeps]
args = ["sleep 3600000"]
[loops.panics]
args = ["panic on purpose"]
[loops.floods]
args = ["*99999999 print flood"]
[loops.leaks]
args = ["allocate 3"]
max-memory = "16MiB"
[loops.limited]
args = ["clock enter {i}", "sleep 40", "clock leave {i}"]
wait-time = 0
concurrency = 3
limit = 2
watchdog = "1m"
max-failures = 1
[loops.counts]
args = ["state.bump n"]
wait-time = "30ms"
watchdog = "1m"
max-failures = 1
[loops.scheduled]
schedule = "* * * * * *"
watchdog = "1m"
[loops.woken]
wake-on = "dir:inbox"
wait-time = "1h"
rate = "20/1s"
watchdog = "1m"
"#;

/// Nothing listens there, so every export of spans fails.
fn traced(invocation: Invocation) -> Host {
    invocation.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", free_port())).start()
}

fn minutes() -> Option<u32> {
    std::env::var("SOAK_MINUTES").ok().map(|minutes| minutes.parse().unwrap())
}

#[test]
fn a_fleet_on_redis_comes_through_reloads_kills_and_restarts() {
    healthy_loops_come_through(true);
}

#[test]
fn a_fleet_on_postgres_comes_through_reloads_kills_and_restarts() {
    healthy_loops_come_through(false);
}

fn healthy_loops_come_through(is_on_redis: bool) {
    let (scene, mut redis, mut postgres, mut random) =
        (scene(), Redis::start(), Postgres::start(), fastrand::Rng::with_seed(8));
    let store = format!("--state-store {}", postgres.url());
    let flags = if is_on_redis { format!("--redis {} {store}", redis.url()) } else { store.clone() };
    scene.write("inbox/news", "");
    let new_host = || {
        let mut host = traced(scene.loops(&flags, LOOPS));
        host.logs("started");
        host
    };
    let (mut hosts, mut logs) = ([new_host(), new_host()], Vec::new());
    let (start, mut rounds) = (Instant::now(), 0);
    while rounds < 12 || start.elapsed() < minutes().unwrap_or(0) * Duration::from_mins(1) {
        match (random.usize(..2), rounds % 4) {
            (victim, 0) => logs.push(healthy_part(std::mem::replace(&mut hosts[victim], new_host()).kill())),
            (chosen, 1) => {
                scene.write_loops(&LOOPS.replace("concurrency = 3", &format!("concurrency = {}", random.u32(2..6))));
                hosts[chosen].signal(Signal::HUP);
            }
            (_, 2) => redis.restart(),
            _ => {
                postgres.halt();
                postgres.resume();
            }
        }
        let written = harness::now();
        scene.write("inbox/news", "");
        for host in &mut hosts {
            host.until(|record| record.is("iteration-success") && record["loop"] == "woken" && record.time() > written);
        }
        for name in ["limited", "counts"] {
            hosts.iter_mut().for_each(|host| host.succeeds_anew(name));
        }
        std::thread::sleep(Duration::from_millis(random.u64(..500)));
        rounds += 1;
    }
    logs.extend(hosts.map(Host::drain).map(healthy_part));

    let outcomes: Vec<_> = logs.iter().flat_map(Log::outcomes).collect();
    assert!(outcomes.iter().all(|outcome| ["success", "conflict", "unavailable", "lease-lost"].contains(outcome)));
    assert_eq!(peak(&logs), 2);
    let runs = logs.iter().flat_map(|log| log.all("run-ended")).filter(|run| run["outcome"] == "success");
    let times: Vec<_> = runs.map(|run| run.text("scheduled_for")).collect();
    assert!(!times.is_empty() && times.iter().collect::<HashSet<_>>().len() == times.len(), "{times:?}");
    assert!(std::fs::read_dir(scene.path("kept")).unwrap().count() < 1100);
    let acknowledged =
        logs.iter().flat_map(|log| log.all("iteration-success")).filter(|record| record["loop"] == "counts").count();
    let stored: usize = scene.command(&format!("state get counts n {store}")).exits(0).text.parse().unwrap();
    // A commit can land without being acknowledged when its host or its server goes down.
    assert!(
        (acknowledged..=acknowledged + 2 * rounds).contains(&stored),
        "{stored} stored, {acknowledged} acknowledged"
    );
    println!("{rounds} upsets, {} healthy iterations, {} runs, {acknowledged} commits", outcomes.len(), times.len());
}

fn healthy_part(mut log: Log) -> Log {
    log.records.retain(|record| matches!(record.text("loop"), "limited" | "counts" | "scheduled" | "woken"));
    Log { text: String::new(), ..log }
}

#[test]
fn kills_leave_memory_threads_and_descriptors_level() {
    let (scene, kills) = (scene(), if minutes().is_some() { 100_000 } else { 3000 });
    scene.write("files/a", "");
    let toml = "[defaults]\nplugin = PUPPET\nmax-failures = 0\nwait-time = 0\nwait-time-after-fail = 0\nwatchdog = '5ms'\ndir = ['files']\n\
                [loops.sleeps]\nconcurrency = 8\nargs = ['sleep 3600000']\n[loops.spins]\nargs = ['spin']\nrecord = 'kept'";
    let mut host = traced(scene.loops("--listen 127.0.0.1:0", toml));
    let mut after = |kills| {
        (0..kills).for_each(|_| drop(host.logs("iteration-failure")));
        (host.gauge("VmRSS"), host.gauge("Threads"), host.open_files())
    };
    let (before, after) = (after(kills / 3), after(kills));
    // On a busy machine, both loops and the recordings come to use their 16 threads. Each lane may hold its folder twice.
    assert!(
        after.0 < before.0 + 8192 && after.1 <= before.1 + 3 * 16 && after.2 <= before.2 + 27,
        "{before:?} became {after:?}"
    );
    println!("over {kills} kills, KiB, threads and descriptors went from {before:?} to {after:?}");
}

/// Under `make soak` the outage lasts five minutes, at the file's own pace.
#[test]
fn the_example_file_lives_without_its_database_and_its_api_and_then_carries_on() {
    let (scene, postgres, web) = (scene(), Postgres::start(), Web::start());
    let (database, api, sql) = (Wire::to(postgres.port), Wire::to(web.port), postgres.connect());
    let (outage, pace) = match std::env::var_os("SOAK_MINUTES") {
        Some(_) => (Duration::from_mins(5), "[defaults]"),
        None => (Duration::from_secs(3), "[defaults]\nwait-time-after-fail = '10ms'\nmax-backoff = '100ms'"),
    };
    // A loop that succeeds every second keeps the log from going quiet during a long backoff.
    let example = example_service(&scene, &sql, &format!("http://127.0.0.1:{}", api.port))
        .replace("[defaults]", pace)
        .replace("30 3 * * *", "* * * * * *");
    let example = if outage < Duration::from_mins(1) {
        example.replace("\"30s\"", "'50ms'").replace("\"5s\"", "'50ms'")
    } else {
        example
    };
    (0..10_000).for_each(|_| web.answer("/events", 200, &[], r#"{"items": []}"#));
    let mut host =
        scene.loops("--listen 127.0.0.1:0", &example).env("DATABASE_URL", postgres.url_through(&database)).start();
    let all_succeed = |host: &mut Host| {
        let (mut waiting, since) = (vec!["expire-sessions", "deliver-jobs", "follow-events"], harness::now());
        while !waiting.is_empty() {
            let record = host.until(|_| true);
            waiting
                .retain(|name| !(record.is("iteration-success") && record["loop"] == *name && record.time() > since));
        }
    };
    all_succeed(&mut host);

    [&database, &api].into_iter().for_each(Wire::reset_all);
    let start = Instant::now();
    while start.elapsed() < outage {
        host.until(|_| true);
    }
    sql.run("insert into jobs (payload) values ('\"after\"')");
    [&database, &api].into_iter().for_each(Wire::mend);
    all_succeed(&mut host);
    sql.until("select count(*) from jobs", "0");
    let log = host.drain();
    println!("{} failures, and {} loops gave up", log.all("iteration-failure").len(), log.all("gave-up").len());
    assert!(log.all("gave-up").iter().all(|record| record["loop"] == "follow-events"));
    assert_eq!(log.all("started").len(), 4);
}
