//! What a fleet on Redis must survive.

use std::time::Duration;

use harness::{Authority, Log, Redis, peak};

use crate::connection_strings::CERTIFICATES;
use crate::fleet::{TIMED, all_go_on, drain, on, share_a_limit, start};
use crate::support::{listening, scene};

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
fn follows_a_sentinel_failover() {
    let [_master, _replica, sentinel] = &Redis::sentinel_group();
    share_a_limit(
        &on(&format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port)),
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
    share_a_limit(&on(&nodes[0].url()), |host| host, |_| ());
    share_a_limit(&on(&format!("{},127.0.0.1:{}", nodes[1].url(), nodes[2].port)), |host| host, |_| ());
}

#[test]
fn works_with_a_password_and_tls() {
    let (authority, port) = (Authority::default(), harness::free_port());
    let (certificate, key) = (authority.certificate_file(), authority.key_file());
    let _redis = Redis::start_with(&format!(
        "requirepass hunter2\ntls-port {port}\ntls-auth-clients no\ntls-cert-file {certificate:?}\ntls-key-file {key:?}"
    ));
    share_a_limit(
        &on(&format!("rediss://:hunter2@localhost:{port}/2")),
        |host| host.env("SSL_CERT_FILE", authority.ca_file()),
        |_| (),
    );
}

#[test]
fn trusts_a_self_signed_or_version_1_certificate_only_under_a_named_root() {
    let scene = scene();
    scene.shell(CERTIFICATES).exits(0);
    for (certificate, root, refusal) in [
        ("self", "self", None),
        ("plain", "root", None),
        ("self", "root", Some("is self-signed")),
        ("plain", "other", Some("UnknownIssuer")),
        ("elsewhere", "root", Some("is not for the host")),
    ] {
        let (port, files) = (harness::free_port(), scene.path(certificate).display().to_string());
        let _redis = Redis::start_with(&format!(
            "tls-port {port}\ntls-auth-clients no\ntls-cert-file {files}.crt\ntls-key-file {files}.key"
        ));
        let flags = format!("{} --limit 1", on(&format!("rediss://localhost:{port}")));
        let root = scene.path(&format!("{root}.crt"));
        scene.puppet(&flags, &TIMED).env("SSL_CERT_FILE", root).start().says(refusal.unwrap_or("enter"));
    }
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

#[test]
fn a_pause_is_put_back_in_a_redis_that_was_emptied() {
    let (scene, redis) = (scene(), Redis::start());
    let (_host, api) = listening(&scene, &on(&redis.url()), "[loops.a]\nplugin = EMPTY");
    assert_eq!(api.post("/api/loops/a/pause"), 200);
    redis.run::<()>("FLUSHALL");
    harness::eventually("the pause is restored", || redis.run::<bool>("EXISTS wasm-iterate:pauses").then_some(()));
}

#[test]
fn with_no_shared_journal_a_time_that_redis_forgot_is_missed_and_not_repeated() {
    let (scene, redis) = (scene(), Redis::start());
    let flags = format!("{} --schedule @daily", on(&redis.url()));
    let nightly = |clock, folder| scene.puppet(&format!("{flags} --data-dir {folder}"), &[]).with_clock(clock).start();
    let first = nightly("@2040-01-01 23:00:00", "first");
    crate::schedules::until_booked(&scene.path("first"));
    first.drain();
    let mut second = nightly("@2040-01-02 00:01:00", "second");
    assert_eq!(second.logs("run-ended")["outcome"], "success");
    second.drain();

    redis.run::<()>("FLUSHALL");
    let mut first = nightly("@2040-01-02 00:02:00", "first");
    assert!(first.logs("run-missed").text("message").contains("nobody can tell"));
    assert!(first.drain().all("run-started").is_empty());
}

#[test]
fn a_redis_that_is_new_to_a_loop_grants_nothing_for_one_lease() {
    let (scene, redis) = (scene(), Redis::start());
    let mut host = scene.puppet(&format!("{} --limit 1", on(&redis.url())), &[]).start();
    let opened = host.says("nothing is granted for one lease").time();
    assert!(host.logs("iteration-success").time() - opened > 1.0);
}

#[test]
fn works_with_just_the_rights_in_the_manual_and_without_info() {
    let manual = include_str!("../../docs/fleet.md");
    let rights = manual.split('`').find(|part| part.starts_with("~wasm-iterate")).unwrap();
    let redis = Redis::start();
    for (user, rights) in [("least", rights), ("blind", &format!("{rights} -info"))] {
        redis.run::<()>(&format!("ACL SETUSER {user} on >pass {rights}"));
        share_a_limit(&on(&redis.url().replace("//", &format!("//{user}:pass@"))), |host| host, |_| ());
    }
}

#[test]
fn a_shard_that_is_down_is_reported_once() {
    let (scene, mut nodes) = (scene(), Redis::cluster());
    nodes.iter().for_each(|node| node.run::<()>("CONFIG SET cluster-require-full-coverage no"));
    let loops: String = (0..12).map(|number| format!("[loops.l{number}]\n")).collect();
    let toml = format!("[defaults]\nplugin = EMPTY\nlimit = 1\n{loops}[loops.clock]\nlimit = ''\nwait-time = '1s'");
    let has_pauses = |node: &Redis| node.try_run::<bool>("EXISTS wasm-iterate:pauses").is_ok();
    nodes.sort_by_key(|node| !has_pauses(node));
    let mut host = scene.loops(&on(&nodes[0].url()), &toml).start();
    host.logs_for("l0", "iteration-success");
    nodes[2].halt();
    host.says("waiting for Redis");
    (0..6).for_each(|_| host.succeeds_anew("clock"));
    assert_eq!(host.kill().omits("Redis is back").text.matches("waiting for Redis").count(), 1);
}

#[test]
fn works_where_only_scripts_are_refused_info() {
    let redis = Redis::start();
    // The hosts' own calls were made as they connected, so this is what Redis Cloud does.
    share_a_limit(&on(&redis.url()), |host| host, |_| redis.run("ACL SETUSER default -info"));
}

#[test]
fn works_with_a_sentinel_that_has_a_password_and_tls() {
    let (authority, [master_port, sentinel_port]) = (Authority::default(), [(); 2].map(|()| harness::free_port()));
    let (certificate, key, root) = (authority.certificate_file(), authority.key_file(), authority.ca_file());
    let tls = format!(
        "tls-auth-clients no\ntls-cert-file {certificate:?}\ntls-key-file {key:?}\ntls-ca-cert-file {root:?}\ntls-replication yes"
    );
    let _master = Redis::start_with(&format!("requirepass hunter2\ntls-port {master_port}\n{tls}"));
    let _sentinel = Redis::start_with(&format!(
        "sentinel resolve-hostnames yes\nsentinel announce-hostnames yes\nsentinel monitor main localhost {master_port} 1
         sentinel auth-pass main hunter2\nrequirepass other\ntls-port {sentinel_port}\n{tls}"
    ));
    let url = format!("rediss+sentinel://:hunter2@localhost:{sentinel_port}/main?sentinel-password=other");
    share_a_limit(&on(&url), |host| host.env("SSL_CERT_FILE", &root), |_| ());
}

#[test]
fn follows_a_cluster_failover() {
    let mut nodes = Redis::cluster();
    nodes.sort_by_key(|node| node.try_run::<bool>("EXISTS {wasm-iterate/puppet}").is_err());
    let [master, other, _] = &mut nodes;
    let replica = Redis::start_with(&format!("cluster-enabled yes\ncluster-port {}", harness::free_port()));
    let (_, bus): (String, u16) = master.run("CONFIG GET cluster-port");
    master.run::<()>("CONFIG SET repl-diskless-sync-delay 0");
    replica.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", master.port));
    let follow = format!("CLUSTER REPLICATE {}", master.run::<String>("CLUSTER MYID"));
    harness::eventually("the replica follows", || replica.try_run::<()>(&follow).ok());
    let knows_replica = |node: &Redis| node.run::<String>("CLUSTER NODES").contains("slave");
    harness::eventually("the cluster knows it", || knows_replica(other).then_some(()));
    share_a_limit(
        &on(&other.url()),
        |host| host,
        |hosts| {
            master.halt();
            replica.run::<()>("CLUSTER FAILOVER TAKEOVER");
            hosts[0].says("emptied or replaced");
        },
    );
}
