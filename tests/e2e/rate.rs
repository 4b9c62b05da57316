//! `rate`, in one process and on each kind of fleet.

use harness::{Postgres, Redis};

use crate::fleet::{drain, on, start};
use crate::support::{listening, on_virtual_time, scene};

fn holds(hosts: usize, fleet: &str) {
    let scene = scene();
    let flags = format!("{fleet} --rate 5/400ms --concurrency 3 --max-iteration-time 10s");
    let mut hosts = start(hosts, || scene.puppet(&flags, &[]));
    for host in &mut hosts {
        (0..10).for_each(|_| drop(host.logs("iteration-success")));
    }
    let logs = drain(hosts);
    let successes = logs.iter().flat_map(|log| log.all("iteration-success"));
    let (mut starts, mut ends): (Vec<_>, Vec<_>) =
        successes.map(|record| (record.time() - record.number("duration_ms") / 1e3, record.time())).unzip();
    starts.sort_by(f64::total_cmp);
    ends.sort_by(f64::total_cmp);
    // On a busy machine an iteration may begin late, but never a whole span. Without the rate, all would be at once.
    assert!(starts.iter().zip(&ends[10.min(ends.len() - 1)..]).all(|(first, last)| last - first > 0.39), "{starts:?}");
    assert!(ends[ends.len() - 1] - starts[0] > 0.39 * ((ends.len() - 1) / 5) as f64, "{starts:?}");
}

#[test]
fn holds_in_one_process_and_through_a_restart() {
    holds(1, "");
    holds_through_a_restart("");
}

#[test]
fn holds_on_redis_and_through_its_restart() {
    let mut redis = Redis::start();
    holds(3, &on(&redis.url()));

    let scene = scene();
    let (mut host, api) =
        listening(&scene, &on(&redis.url()), "[loops.a]\nplugin = EMPTY\nwait-time = 0\nrate = '1/h'");
    let is_held = || (api.until("a", "deferred")["throttle"]["held_back"] == "rate-reached").then_some(());
    host.logs("iteration-success");
    harness::eventually("the rate is reached", is_held);
    redis.run::<()>("SAVE");
    redis.restart();
    host.says("emptied or replaced");
    harness::eventually("the rate is reached still", is_held);
    assert_eq!(host.drain().outcomes().len(), 1);
}

#[test]
fn holds_on_postgres_and_through_a_restart() {
    let postgres = Postgres::start();
    holds(3, &on(&postgres.url()));
    holds_through_a_restart(&on(&postgres.url()));
}

fn holds_through_a_restart(fleet: &str) {
    let (scene, toml) = (scene(), "[loops.a]\nplugin = EMPTY\nwait-time = 0\nrate = '2 / h'");
    for expected in [2, 0] {
        let (host, api) = listening(&scene, fleet, toml);
        harness::eventually("the rate is reached", || {
            let status = api.until("a", "deferred");
            (status["throttle"]["held_back"] == "rate-reached" && status["iterations"] == expected).then_some(())
        });
        assert_eq!(api.post("/api/loops/a/wake"), 200);
        assert_eq!(host.drain().outcomes().len(), expected);
    }
}

#[test]
fn waiting_for_it_uses_no_deadline_and_bad_ones_are_refused() {
    let settings = "rate = '1/1m'\nmax-iteration-time = '1s'\nwait-time = 0";
    on_virtual_time(settings, &[], "outcomes = ['wait', 'wait']\nstarts = ['0s', '1m']");
    for bad in ["100", "0/1s", "5/0", "1/forever", "-1/s", "1/30d"] {
        scene().puppet(&format!("--rate={bad}"), &[]).exits(2).mentions("100/1m");
    }
}
