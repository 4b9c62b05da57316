//! What a fleet asks of Redis and of Postgres.

use std::time::Duration;

use harness::{Host, Postgres, Redis, guest};

use crate::measure::{loop_tables, row, scene, time};

const SPAN: f64 = 5.0;

pub fn run() {
    on_redis();
    on_postgres();
}

fn on_redis() {
    let (scene, redis) = (scene(), Redis::start());
    let fleet = format!("--redis {} --lease 2s", redis.url());
    let mut per_call = 0.0;
    for wait in ["0", "2ms"] {
        let mut host =
            scene.run(guest("empty"), &format!("{fleet} --limit 1 --wait-time {wait} --max-iterations 2001")).start();
        let first = host.logs("iteration-success").time();
        redis.run::<()>("CONFIG RESETSTAT");
        let span = host.exits(0).all("stopped")[0].time() - first;
        let (calls, busy) = scripts(&redis);
        per_call = busy / calls;
        row(
            &format!("Redis: an uncontended iteration, `wait-time` {wait}"),
            format!("{:.2} round trips", calls / 2000.0),
            format!("{} from one to the next", time(span / 2000.0)),
        );
    }
    row(
        "Redis: one round trip",
        format!("{} of Redis's time", time(per_call)),
        format!("{:.0} a second would fill its thread", 1.0 / per_call),
    );

    let (used, calls) = contended(&fleet, || scripts(&redis).0);
    row(
        "Redis: limit 3, 51 lanes on 3 hosts, 20 ms iterations",
        used,
        format!("{:.0} commands a second for each host", calls / 3.0),
    );
    let calls = idle(&format!("--redis {}", redis.url()), || scripts(&redis).0);
    row("Redis: an idle limited loop, default `lease`", format!("{calls:.2} commands a second"), "");
}

fn on_postgres() {
    let (scene, postgres) = (scene(), Postgres::start());
    let (fleet, busy) = (format!("--state-store {}", postgres.url()), || postgres.processor_time());
    for wait in ["0", "2ms"] {
        let mut host = scene.run(guest("empty"), &format!("{fleet} --limit 1 --wait-time {wait}")).start();
        let (first, before) = (host.logs("iteration-success").time(), busy());
        let last = host.until(|record| record.is("iteration-success") && record["iteration"] == 2001).time();
        row(
            &format!("Postgres: an uncontended iteration, `wait-time` {wait}"),
            format!("{} of the server's processor time", time((busy() - before) / 2000.0)),
            format!("{} from one to the next", time((last - first) / 2000.0)),
        );
        host.drain();
    }
    let bouncer = postgres.bouncer();
    for (name, url) in [("Postgres", postgres.url()), ("PgBouncer", bouncer.url.clone())] {
        let (used, share) = contended(&format!("--state-store {url}"), busy);
        row(
            &format!("{name}: limit 3, 51 lanes on 3 hosts, 20 ms iterations"),
            used,
            format!("{:.1}% of one core", share * 100.0),
        );
    }
    row(
        "Postgres: an idle limited loop, default `lease`",
        format!("{} of processor time a second", time(idle(&fleet, busy))),
        "",
    );
}

/// How well three hosts use three slots, and what `counter` gains in a second meanwhile.
fn contended(fleet: &str, counter: impl Fn() -> f64) -> (String, f64) {
    let scene = scene();
    let new_host = |_| scene.puppet(&format!("{fleet} --limit 3 --concurrency 17"), &["sleep 20"]).start();
    let mut hosts: Vec<_> = (0..3).map(new_host).collect();
    hosts.iter_mut().for_each(|host| drop(host.logs("iteration-success")));
    let (from, rate) = (harness::now(), rate(SPAN, counter));
    let logs: Vec<_> = hosts.into_iter().map(Host::drain).collect();
    let during = logs
        .iter()
        .flat_map(|log| log.all("iteration-success"))
        .filter(|record| (from..from + SPAN).contains(&record.time()));
    let used = during.map(|record| record.number("duration_ms") / 1e3).sum::<f64>() / (3.0 * SPAN);
    (format!("slots {:.0}% used", used * 100.0), rate)
}

/// What each of a host's idle loops adds to `counter` in a second, over two leases.
fn idle(fleet: &str, counter: impl Fn() -> f64) -> f64 {
    let (scene, loops) = (scene(), loop_tables(100));
    let mut host =
        scene.loops(fleet, &format!("[defaults]\nplugin = EMPTY\nlimit = 1\nwait-time = '1h'\n{loops}")).start();
    (0..100).for_each(|_| drop(host.logs("iteration-success")));
    // Their slots are still being given back.
    std::thread::sleep(Duration::from_secs(1));
    rate(20.0, counter) / 100.0
}

fn rate(seconds: f64, counter: impl Fn() -> f64) -> f64 {
    let before = counter();
    std::thread::sleep(Duration::from_secs_f64(seconds));
    (counter() - before) / seconds
}

/// Scripts that have been run, and the seconds that they took.
fn scripts(redis: &Redis) -> (f64, f64) {
    let info: String = redis.run("INFO commandstats");
    let line = info.lines().find_map(|line| line.strip_prefix("cmdstat_evalsha:")).unwrap();
    let field = |name| line.split(',').find_map(|field| field.strip_prefix(name)?.parse::<f64>().ok()).unwrap();
    (field("calls="), field("usec=") / 1e6)
}
