//! What a fleet asks of Redis.

use std::time::Duration;

use harness::{Host, Redis, guest};

use crate::measure::{row, scene, time};

pub fn run() {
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
            &format!("an uncontended iteration, `wait-time` {wait}"),
            format!("{:.2} round trips", calls / 2000.0),
            format!("{} from one to the next", time(span / 2000.0)),
        );
    }
    row(
        "one round trip",
        format!("{} of Redis's time", time(per_call)),
        format!("{:.0} a second would fill its thread", 1.0 / per_call),
    );

    let mut hosts: Vec<_> =
        (0..3).map(|_| scene.puppet(&format!("{fleet} --limit 3 --concurrency 17"), &["sleep 20"]).start()).collect();
    let (from, calls) = observe(&redis, &mut hosts);
    let logs: Vec<_> = hosts.into_iter().map(Host::drain).collect();
    let during = logs
        .iter()
        .flat_map(|log| log.all("iteration-success"))
        .filter(|record| (from..from + 5.0).contains(&record.time()));
    let used = during.map(|record| record.number("duration_ms") / 1e3).sum::<f64>() / (3.0 * 5.0);
    row(
        "limit 3, 51 lanes on 3 hosts, 20 ms iterations",
        format!("slots {:.0}% used", used * 100.0),
        format!("{:.0} commands a second for each host", calls / 3.0),
    );

    let mut idle = [scene.run(guest("empty"), &format!("--redis {} --limit 1 --wait-time 1h", redis.url())).start()];
    row(
        "a host with one idle limited loop, default `lease`",
        format!("{:.1} commands a second", observe(&redis, &mut idle).1),
        "",
    );
}

/// Lets hosts run for five seconds. Gives when that began, and their commands a second.
fn observe(redis: &Redis, hosts: &mut [Host]) -> (f64, f64) {
    hosts.iter_mut().for_each(|host| drop(host.logs("iteration-success")));
    redis.run::<()>("CONFIG RESETSTAT");
    let from = harness::now();
    std::thread::sleep(Duration::from_secs(5));
    (from, scripts(redis).0 / 5.0)
}

/// Scripts that have been run, and the seconds that they took.
fn scripts(redis: &Redis) -> (f64, f64) {
    let info: String = redis.run("INFO commandstats");
    let line = info.lines().find_map(|line| line.strip_prefix("cmdstat_evalsha:")).unwrap();
    let field = |name| line.split(',').find_map(|field| field.strip_prefix(name)?.parse::<f64>().ok()).unwrap();
    (field("calls="), field("usec=") / 1e6)
}
