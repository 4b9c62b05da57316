//! Limits, singletons, schedules and pauses. What both back ends must do is tested on both.

use std::collections::BTreeSet;
use std::time::Duration;

use harness::{Authority, Host, Invocation, Log, Postgres, Redis, Scene, Signal, Wire, guest};

use crate::support::{listening, peak, scene};

/// Marks an iteration's start and end with the guest's own clock.
const TIMED: [&str; 3] = ["clock enter {i}", "sleep 20", "clock leave {i}"];

/// Flags that put a host in a fleet.
fn on(url: &str) -> String {
    format!("--redis {url} --lease 1500ms")
}

macro_rules! on_both_back_ends {
    ($($test:ident),+ $(,)?) => {
        mod in_memory {
            $(#[test] fn $test() { super::$test(&super::scene(), "", 1); })+
        }
        mod on_redis {
            $(#[test] fn $test() {
                let redis = super::Redis::start();
                super::$test(&super::scene(), &super::on(&redis.url()), 3);
            })+
        }
    };
}

on_both_back_ends!(
    fifty_lanes_share_three_slots_and_none_starves,
    queueing_uses_up_no_deadline_and_a_drain_leaves_the_queue,
    the_maximum_is_a_share_of_the_capacity,
    a_greedy_loop_is_cut_once_a_window_and_recovers,
    too_many_connections_make_the_cut_hard,
    at_limit_1_a_spent_budget_waits_for_the_next_window,
);

fn start(hosts: usize, invocation: impl Fn() -> Invocation) -> Vec<Host> {
    (0..hosts).map(|_| invocation().start()).collect()
}

fn drain(hosts: Vec<Host>) -> Vec<Log> {
    hosts.iter().for_each(|host| host.signal(Signal::TERM));
    hosts.into_iter().map(|host| host.exits(0)).collect()
}

fn all_go_on(hosts: &mut [Host]) {
    hosts.iter_mut().for_each(|host| host.succeeds_anew("puppet"));
}

fn fifty_lanes_share_three_slots_and_none_starves(scene: &Scene, fleet: &str, hosts: usize) {
    let lanes = 51 / hosts;
    let mut hosts = start(hosts, || scene.puppet(&format!("{fleet} --limit 3 --concurrency {lanes}"), &TIMED));
    for host in &mut hosts {
        let mut served = BTreeSet::new();
        while served.len() < lanes {
            served.insert(host.logs("iteration-success")["lane"].as_u64());
        }
    }
    assert_eq!(peak(&drain(hosts)), 3);
}

fn queueing_uses_up_no_deadline_and_a_drain_leaves_the_queue(scene: &Scene, fleet: &str, _: usize) {
    let flags = format!("{fleet} --limit 1 --concurrency 8 --max-iteration-time 1500ms");
    assert_eq!(scene.puppet(&flags, &["sleep 300", "done"]).exits(0).outcomes(), ["success"; 8]);

    let mut host = scene
        .puppet(&format!("{fleet} --limit 1 --concurrency 8"), &["say inside", "until-stop", "sleep 2000"])
        .start();
    host.says("inside");
    assert_eq!(host.drain().outcomes(), ["success"]);
}

fn the_maximum_is_a_share_of_the_capacity(scene: &Scene, fleet: &str, _: usize) {
    let toml = "[defaults]\nplugin = EMPTY\n[loops.a]\n[loops.b]\nurgency = 'high'\n[loops.c]\nfleet-share = '1%'\n[loops.d]\nlimit = 7";
    let (_host, api) = listening(scene, &format!("{fleet} --fleet-capacity 10800"), toml);
    let maximums = ["a", "b", "c", "d"].map(|name| api.until(name, "waiting")["throttle"]["maximum"].clone());
    assert_eq!(maximums, [2160, 3780, 108, 7]);
}

fn a_greedy_loop_is_cut_once_a_window_and_recovers(scene: &Scene, fleet: &str, hosts: usize) {
    let postgres = Postgres::start();
    let sql = postgres.connect();
    sql.run("select pg_advisory_lock(1)");
    let flags = format!(
        "{fleet} --postgres {} --limit 6 --concurrency 6 --db-time-budget 1s --throttle-window 600ms --wait-time 200ms --listen 127.0.0.1:0",
        postgres.url()
    );
    let mut hosts = start(hosts, || {
        scene
            .puppet(&flags, &["sql.quiet select pg_advisory_xact_lock_shared(1)"])
            .env("WASM_ITERATE_ADMIN_TOKEN", crate::support::TOKEN)
    });
    let api = crate::support::Api::of(&mut hosts[0]);
    let reaches = |limit| {
        harness::eventually("the limit moves", || {
            (api.get("/api/loops")[0]["throttle"]["limit"] == limit).then_some(())
        })
    };
    // No query ends, so this shows that time counts while it runs.
    reaches(1);
    sql.run("select pg_advisory_unlock(1)");
    reaches(6);

    let logs = drain(hosts);
    let mut steps: Vec<_> =
        logs.iter().flat_map(|log| &log.records).filter(|record| record["to"].is_number()).collect();
    steps.sort_by(|a, b| a.time().total_cmp(&b.time()));
    assert_eq!(steps.iter().map(|step| step.number("to") as u32).collect::<Vec<_>>(), [5, 4, 3, 2, 1, 2, 3, 4, 5, 6]);
    assert!(steps[0]["strategy"] == "soft" && steps[9].time() - steps[0].time() > 5.0);
}

fn too_many_connections_make_the_cut_hard(scene: &Scene, fleet: &str, _: usize) {
    let postgres = Postgres::start();
    let flags = format!(
        "{fleet} --postgres {} --limit 100 --concurrency 7 --db-time-budget 3s --db-connection-budget 2 --throttle-window 2s",
        postgres.url()
    );
    let cut = scene.puppet(&flags, &["sql.quiet select pg_sleep(3600)"]).start().logs("throttled");
    assert_eq!((cut.text("strategy"), cut.number("from"), cut.number("to")), ("hard", 100.0, 4.0));
}

fn at_limit_1_a_spent_budget_waits_for_the_next_window(scene: &Scene, fleet: &str, _: usize) {
    let postgres = Postgres::start();
    let toml = format!(
        "[loops.a]\nplugin = PUPPET\nwait-time = 0\npostgres = '{}'\ndb-time-budget = '50ms'\nargs = ['sql.quiet select pg_sleep(0.06)']",
        postgres.url()
    );
    let (mut host, api) = listening(scene, &format!("{fleet} --throttle-window 1h"), &toml);
    host.logs("iteration-success");
    harness::eventually("the budget is spent", || {
        api.until("a", "deferred")["detail"].as_str()?.contains("db-time-budget").then_some(())
    });
    assert_eq!(host.drain().outcomes().len(), 1);
}

#[test]
fn the_slot_of_a_killed_host_goes_to_another_after_its_lease() {
    let (scene, redis) = (scene(), Redis::start());
    let holding = || scene.puppet(&format!("{} --limit 1", on(&redis.url())), &["say inside", "sleep 3600000"]).start();
    let mut first = holding();
    let opened = first.says("nothing is granted for one lease").time();
    assert!(first.says("inside").time() - opened > 1.0);
    let mut second = holding();
    second.logs("started");
    first.kill();
    let killed = harness::now();
    assert!(second.says("inside").time() > killed);
}

#[test]
fn a_long_iteration_keeps_its_slot_until_its_host_is_cut_off() {
    let (scene, redis) = (scene(), Redis::start());
    let wire = Wire::to(redis.port);
    let flags = |url: &str| format!("--redis {url} --lease 1s --limit 1 --max-failures 1");
    let mut holder = scene
        .puppet(
            &flags(&format!("redis://127.0.0.1:{}", wire.port)),
            &["clock enter {i}", "sleep 5000", "say five leases", "sleep 3600000"],
        )
        .start();
    holder.says("enter");
    let mut other = scene.puppet(&flags(&redis.url()), &TIMED).start();
    holder.says("five leases");
    wire.go_silent();
    assert_eq!(holder.logs("iteration-failure")["reason"], "lease-lost");
    other.logs("iteration-success");
    let logs = drain(vec![holder, other]);
    assert_eq!((peak(&logs), logs[0].text.matches("waiting for Redis").count()), (1, 1));
}

#[test]
fn limits_hold_and_hosts_recover_whatever_happens_to_redis() {
    let (scene, mut redis) = (scene(), Redis::start());
    let mut hosts =
        start(2, || scene.puppet(&format!("{} --limit 2 --concurrency 3 --max-failures 1", on(&redis.url())), &TIMED));
    all_go_on(&mut hosts);
    redis.run::<()>("SCRIPT FLUSH");
    all_go_on(&mut hosts);
    redis.run::<()>("CLIENT PAUSE 2000");
    hosts[0].says("waiting for Redis");
    all_go_on(&mut hosts);
    redis.restart();
    hosts[0].says("emptied or replaced");
    all_go_on(&mut hosts);
    redis.run::<()>("FLUSHALL");
    hosts[0].says("emptied or replaced");
    all_go_on(&mut hosts);
    redis.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", harness::free_port()));
    hosts[0].says("read only");
    redis.run::<()>("REPLICAOF NO ONE");
    all_go_on(&mut hosts);

    let keys: Vec<String> = redis.run("KEYS *");
    assert!(
        !keys.is_empty()
            && keys.iter().all(|key| key.starts_with("wasm-iterate:") && redis.run::<i64>(&format!("TTL {key}")) != -1),
        "{keys:?}"
    );
    let logs = drain(hosts);
    assert_eq!(peak(&logs), 2);
    assert!(logs.iter().flat_map(Log::outcomes).all(|outcome| ["success", "lease-lost"].contains(&outcome)));
}

#[test]
fn random_kills_and_restarts_never_exceed_the_limit() {
    let (scene, mut redis, mut random) = (scene(), Redis::start(), fastrand::Rng::with_seed(5));
    let flags = format!("--redis {} --lease 800ms --limit 2 --concurrency 4 --max-failures 1", redis.url());
    let new_host = || scene.puppet(&flags, &["clock enter {i}", "sleep 60", "clock leave {i}"]);
    let (mut hosts, mut logs) = (start(3, new_host), Vec::new());
    for _ in 0..14 {
        all_go_on(&mut hosts);
        std::thread::sleep(Duration::from_millis(random.u64(..100)));
        match random.usize(..5) {
            3 => redis.restart(),
            4 => {
                // What it comes back with is out of date, as after a failover.
                redis.run::<()>("SAVE");
                all_go_on(&mut hosts);
                redis.restart();
            }
            victim => logs.push(std::mem::replace(&mut hosts[victim], new_host().start()).kill()),
        }
    }
    all_go_on(&mut hosts);
    logs.extend(drain(hosts));
    assert_eq!(peak(&logs), 2);
}

#[test]
fn only_loops_that_share_something_wait_for_redis() {
    let toml =
        "[defaults]\nplugin = EMPTY\nwait-time = 0\n[loops.free]\nmax-iterations = 3\n[loops.limited]\nlimit = 1";
    let scene = scene();
    let mut host = scene.loops(&format!("--redis redis://:hunter2@127.0.0.1:{}", harness::free_port()), toml).start();
    host.logs_for("free", "stopped");
    assert_eq!(host.drain().mentions("waiting for Redis").omits("hunter2").outcomes().len(), 3);
}

#[test]
fn a_singleton_stays_with_one_host_through_its_waits() {
    let (scene, redis) = (scene(), Redis::start());
    let new_host = || scene.puppet(&format!("{} --singleton --wait-time 200ms", on(&redis.url())), &[]).start();
    let mut leader = new_host();
    leader.logs("iteration-success");
    let mut standby = new_host();
    standby.says("standing by");
    (0..12).for_each(|_| drop(leader.logs("iteration-success")));
    let stopped = leader.drain().all("draining")[0].time();
    assert!(standby.logs("iteration-success").time() > stopped);
}

#[test]
fn hosts_whose_clocks_differ_make_one_run_for_each_scheduled_time() {
    let (scene, redis) = (scene(), Redis::start());
    let run = format!(
        "$HOST run {} --log-format json {} --schedule '* * * * * *' -- clock 'sleep 10'",
        guest("puppet").display(),
        on(&redis.url())
    );
    let library = "$(ls /usr/lib/*/faketime/libfaketimeMT.so.1)";
    let mut slow =
        scene.shell(&format!("FAKETIME=-2s FAKETIME_DONT_FAKE_MONOTONIC=1 LD_PRELOAD={library} exec {run}")).start();
    let behind = harness::now() - slow.logs("started").time();
    let mut fast = scene.shell(&format!("exec {run}")).start();
    (0..4).for_each(|_| drop(fast.logs("iteration-success")));
    let first = fast.drain();
    let last_run = first.all("iteration-success").last().unwrap().time();
    slow.until(|record| record.is("iteration-success") && record.time() > last_run + 0.5);

    let logs = [first, slow.drain()];
    let mut seconds: Vec<u64> =
        logs.iter().flat_map(Log::output).map(|micros| micros.trim().parse::<u64>().unwrap() / 1_000_000).collect();
    seconds.sort_unstable();
    assert!(behind > 0.5 && seconds.windows(2).all(|pair| pair[1] > pair[0]), "{behind} {seconds:?}");
}

#[test]
fn a_scheduled_run_overlaps_none_on_another_host() {
    let (scene, redis) = (scene(), Redis::start());
    let script = ["--schedule", "* * * * * *", "--", "clock enter {i}", "sleep 1500", "clock leave {i}"];
    let mut hosts =
        start(2, || scene.run(guest("puppet"), &format!("{} --max-iterations 1", on(&redis.url()))).args(&script));
    assert_eq!(peak(&hosts.drain(..).map(|host| host.exits(0)).collect::<Vec<_>>()), 1);
}

#[test]
fn where_hosts_disagree_the_strictest_limit_holds() {
    let (scene, redis) = (scene(), Redis::start());
    let (_lenient, api) = listening(&scene, &on(&redis.url()), "[loops.puppet]\nplugin = EMPTY\nlimit = 9");
    let reaches = |limit| {
        harness::eventually("the limit moves", || {
            (api.get("/api/loops")[0]["throttle"]["limit"] == limit).then_some(())
        })
    };
    let strict = scene.puppet(&format!("{} --limit 2", on(&redis.url())), &[]).start();
    reaches(2);
    strict.drain();
    reaches(9);
}

#[test]
fn a_pause_holds_for_the_whole_fleet_until_it_is_resumed() {
    let (scene, redis) = (scene(), Redis::start());
    let new_host = || listening(&scene, &on(&redis.url()), "[loops.a]\nplugin = EMPTY\nwait-time = '10ms'");
    let ((_first, first_api), (_second, second_api)) = (new_host(), new_host());
    assert_eq!(first_api.post("/api/loops/a/pause"), 200);
    second_api.until("a", "paused");
    redis.run::<()>("FLUSHALL");
    harness::eventually("the pause is restored", || redis.run::<bool>("EXISTS wasm-iterate:pauses").then_some(()));

    let (mut late, late_api) = new_host();
    assert_eq!(late_api.until("a", "paused")["iterations"], 0);
    assert_eq!(second_api.post("/api/loops/a/resume"), 200);
    late.logs("iteration-success");
}

fn share_a_limit(url: &str, prepare: impl Fn(Invocation) -> Invocation, upset: impl FnOnce(&mut [Host])) {
    let scene = scene();
    let mut hosts =
        start(2, || prepare(scene.puppet(&format!("{} --limit 1 --concurrency 2 --max-failures 1", on(url)), &TIMED)));
    all_go_on(&mut hosts);
    upset(&mut hosts);
    all_go_on(&mut hosts);
    assert_eq!(peak(&drain(hosts)), 1);
}

#[test]
fn follows_a_sentinel_failover() {
    let [_master, _replica, sentinel] = &Redis::sentinel_group();
    share_a_limit(
        &format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port),
        |host| host,
        |hosts| {
            harness::eventually("Sentinel fails over", || sentinel.try_run::<()>("SENTINEL FAILOVER main").ok());
            hosts[0].says("emptied or replaced");
        },
    );
}

#[test]
fn works_on_a_cluster() {
    let nodes = Redis::cluster();
    share_a_limit(&nodes[0].url(), |host| host, |_| ());
    share_a_limit(&format!("{},127.0.0.1:{}", nodes[1].url(), nodes[2].port), |host| host, |_| ());
}

#[test]
fn works_with_a_password_and_tls() {
    let (authority, port) = (Authority::default(), harness::free_port());
    let (certificate, key) = (authority.certificate_file(), authority.key_file());
    let _redis = Redis::start_with(&format!(
        "requirepass hunter2\ntls-port {port}\ntls-auth-clients no\ntls-cert-file {certificate:?}\ntls-key-file {key:?}"
    ));
    share_a_limit(
        &format!("rediss://:hunter2@localhost:{port}/2"),
        |host| host.env("SSL_CERT_FILE", authority.ca_file()),
        |_| (),
    );
}

#[test]
fn losing_any_one_key_is_noticed_and_mended() {
    let (scene, redis) = (scene(), Redis::start());
    let mut hosts = start(2, || scene.puppet(&format!("{} --limit 1 --concurrency 3", on(&redis.url())), &TIMED));
    for part in ["hosts", "expiry", "queue", "loop"] {
        all_go_on(&mut hosts);
        assert!(redis.run::<bool>(&format!("DEL wasm-iterate:{{wasm-iterate/puppet}}:{part}")));
        hosts[0].says("emptied or replaced");
    }
    all_go_on(&mut hosts);
    assert_eq!(peak(&drain(hosts)), 1);
}
