//! Limits, singletons, schedules and pauses. What every back end must do is tested on each.

use std::collections::BTreeSet;

use harness::{Host, Invocation, Log, Postgres, Redis, Scene, Signal, Wire, guest, peak};

use crate::support::{listening, scene};

/// Marks an iteration's start and end with the guest's own clock.
pub const TIMED: [&str; 3] = ["clock enter {i}", "sleep 20", "clock leave {i}"];

/// Flags that put a host in the fleet of this Redis or Postgres.
pub fn on(url: &str) -> String {
    format!("{} {url} --lease 1500ms", if url.starts_with("redis") { "--redis" } else { "--state-store" })
}

pub enum Server {
    Redis(Redis),
    Postgres(Postgres),
}

impl Server {
    pub fn flags(&self) -> String {
        on(&match self {
            Self::Redis(redis) => redis.url(),
            Self::Postgres(postgres) => postgres.url(),
        })
    }

    /// A wire to it, and the flags of a host at the other end.
    fn behind_wire(&self) -> (Wire, String) {
        let port = match self {
            Self::Redis(redis) => redis.port,
            Self::Postgres(postgres) => postgres.port,
        };
        let wire = Wire::to(port);
        let flags = self.flags().replace(&format!(":{port}"), &format!(":{}", wire.port));
        (wire, flags)
    }
}

/// Tests that take a scene, a fleet's flags and a number of hosts.
macro_rules! in_memory_and_on_both_servers {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use super::{Postgres, Redis, on, scene};
            #[test] fn in_memory() { super::$test(&scene(), "", 1); }
            #[test] fn on_redis() { super::$test(&scene(), &on(&Redis::start().url()), 3); }
            #[test] fn on_postgres() { super::$test(&scene(), &on(&Postgres::start().url()), 3); }
        })+
    };
}

/// Tests that take a scene and a [`Server`].
macro_rules! on_both_servers {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use crate::{fleet::Server, support::scene};
            #[test] fn on_redis() { super::$test(&scene(), &Server::Redis(harness::Redis::start())); }
            #[test] fn on_postgres() { super::$test(&scene(), &Server::Postgres(harness::Postgres::start())); }
        })+
    };
}
pub(crate) use on_both_servers;

in_memory_and_on_both_servers!(
    fifty_lanes_share_three_slots_and_none_starves,
    queueing_uses_up_no_deadline_and_a_drain_leaves_the_queue,
    the_maximum_is_a_share_of_the_capacity,
    a_greedy_loop_is_cut_once_a_window_and_recovers,
    too_many_connections_make_the_cut_hard,
    at_limit_1_a_spent_budget_waits_for_the_next_window,
);

on_both_servers!(
    the_slot_of_a_killed_host_goes_to_another_after_its_lease,
    a_long_iteration_keeps_its_slot_until_its_host_is_cut_off,
    a_singleton_stays_with_one_host_through_its_waits,
    hosts_whose_clocks_differ_make_one_run_for_each_scheduled_time,
    a_scheduled_run_overlaps_none_on_another_host,
    where_hosts_disagree_the_strictest_limit_holds,
    a_pause_holds_for_the_whole_fleet_until_it_is_resumed,
    a_frozen_host_holds_nothing_up,
);

pub fn start(hosts: usize, invocation: impl Fn() -> Invocation) -> Vec<Host> {
    (0..hosts).map(|_| invocation().start()).collect()
}

pub fn drain(hosts: Vec<Host>) -> Vec<Log> {
    hosts.iter().for_each(|host| host.signal(Signal::TERM));
    hosts.into_iter().map(|host| host.exits(0)).collect()
}

pub fn all_go_on(hosts: &mut [Host]) {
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

fn the_slot_of_a_killed_host_goes_to_another_after_its_lease(scene: &Scene, server: &Server) {
    let holding = || scene.puppet(&format!("{} --limit 1", server.flags()), &["say inside", "sleep 3600000"]).start();
    let mut first = holding();
    first.says("inside");
    let mut second = holding();
    second.logs("started");
    first.kill();
    let killed = harness::now();
    assert!(second.says("inside").time() > killed);
}

fn a_long_iteration_keeps_its_slot_until_its_host_is_cut_off(scene: &Scene, server: &Server) {
    let (wire, through_wire) = server.behind_wire();
    let flags = |fleet: &str| format!("{fleet} --limit 1 --max-failures 1");
    let script = ["clock enter {i}", "sleep 6000", "say four leases", "sleep 3600000"];
    let mut holder = scene.puppet(&flags(&through_wire), &script).start();
    holder.says("enter");
    let mut other = scene.puppet(&flags(&server.flags()), &TIMED).start();
    holder.says("four leases");
    wire.go_silent();
    assert_eq!(holder.logs("iteration-failure")["reason"], "lease-lost");
    other.logs("iteration-success");
    let logs = drain(vec![holder, other]);
    assert_eq!((peak(&logs), logs[0].text.matches("and so are loops").count()), (1, 1));
}

fn a_singleton_stays_with_one_host_through_its_waits(scene: &Scene, server: &Server) {
    let new_host = || scene.puppet(&format!("{} --singleton --wait-time 200ms", server.flags()), &[]).start();
    let mut leader = new_host();
    leader.logs("iteration-success");
    let mut standby = new_host();
    standby.says("standing by");
    (0..12).for_each(|_| drop(leader.logs("iteration-success")));
    let stopped = leader.drain().all("draining")[0].time();
    assert!(standby.logs("iteration-success").time() > stopped);
}

fn hosts_whose_clocks_differ_make_one_run_for_each_scheduled_time(scene: &Scene, server: &Server) {
    let run = || {
        scene.run(guest("puppet"), &server.flags()).args(&["--schedule", "* * * * * *", "--", "for time", "sleep 10"])
    };
    let mut slow = run().with_clock("-2s").start();
    let behind = harness::now() - slow.logs("started").time();
    let mut fast = run().start();
    (0..4).for_each(|_| drop(fast.logs("iteration-success")));
    let first = fast.drain();
    let last_run = first.all("iteration-success").last().unwrap().time();
    slow.until(|record| record.is("iteration-success") && record.time() > last_run + 0.5);

    let logs = [first, slow.drain()];
    let times: Vec<_> = logs.iter().flat_map(Log::output).collect();
    assert!(behind > 0.5 && times.len() == times.iter().collect::<BTreeSet<_>>().len(), "{behind} {times:?}");
}

fn a_scheduled_run_overlaps_none_on_another_host(scene: &Scene, server: &Server) {
    let script = ["--schedule", "* * * * * *", "--", "clock enter {i}", "sleep 1500", "clock leave {i}"];
    let mut hosts =
        start(2, || scene.run(guest("puppet"), &format!("{} --max-iterations 1", server.flags())).args(&script));
    assert_eq!(peak(&hosts.drain(..).map(|host| host.exits(0)).collect::<Vec<_>>()), 1);
}

fn where_hosts_disagree_the_strictest_limit_holds(scene: &Scene, server: &Server) {
    let (_lenient, api) = listening(scene, &server.flags(), "[loops.puppet]\nplugin = EMPTY\nlimit = 9");
    let reaches = |limit| {
        harness::eventually("the limit moves", || {
            (api.get("/api/loops")[0]["throttle"]["limit"] == limit).then_some(())
        })
    };
    let strict = scene.puppet(&format!("{} --limit 2", server.flags()), &[]).start();
    reaches(2);
    strict.drain();
    reaches(9);
}

fn a_pause_holds_for_the_whole_fleet_until_it_is_resumed(scene: &Scene, server: &Server) {
    let new_host = || listening(scene, &server.flags(), "[loops.a]\nplugin = EMPTY\nwait-time = '10ms'");
    let ((_first, first_api), (_second, second_api)) = (new_host(), new_host());
    assert_eq!(first_api.post("/api/loops/a/pause"), 200);
    second_api.until("a", "paused");
    let (mut late, late_api) = new_host();
    assert_eq!(late_api.until("a", "paused")["iterations"], 0);
    assert_eq!(second_api.post("/api/loops/a/resume"), 200);
    late.logs("iteration-success");
}

fn a_frozen_host_holds_nothing_up(scene: &Scene, server: &Server) {
    let mut hosts = start(2, || scene.puppet(&format!("{} --limit 1 --concurrency 4", server.flags()), &["sleep 1"]));
    for _ in 0..3 {
        all_go_on(&mut hosts);
        hosts[0].signal(Signal::STOP);
        (0..20).for_each(|_| hosts[1].succeeds_anew("puppet"));
        hosts[0].signal(Signal::CONT);
    }
    all_go_on(&mut hosts);
}

pub fn share_a_limit(fleet: &str, prepare: impl Fn(Invocation) -> Invocation, upset: impl FnOnce(&mut [Host])) {
    let scene = scene();
    let mut hosts =
        start(2, || prepare(scene.puppet(&format!("{fleet} --limit 1 --concurrency 2 --max-failures 1"), &TIMED)));
    all_go_on(&mut hosts);
    upset(&mut hosts);
    all_go_on(&mut hosts);
    assert_eq!(peak(&drain(hosts)), 1);
}
