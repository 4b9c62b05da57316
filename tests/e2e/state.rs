//! Durable state. What both stores must do is tested on both.

use std::time::Duration;

use harness::{Postgres, Scene, Wire, guest};

use crate::support::scene;

macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(&super::scene(), "--state-store local"); })+
        }
        mod postgres {
            $(#[test] fn $test() {
                let postgres = super::Postgres::start();
                super::$test(&super::scene(), &format!("--state-store {}", postgres.url()));
            })+
        }
    };
}

on_both_stores!(
    commits_on_success_and_at_checkpoints_only,
    lanes_and_processes_lose_no_update,
    a_conflict_fails_the_iteration_whatever_the_plugin_returns,
    an_iteration_never_sees_half_of_a_commit,
    limits_are_errors_that_the_plugin_can_handle,
    the_command_line_reads_and_writes_it,
    sigkills_lose_no_acknowledged_commit_and_tear_none,
);

fn stored(scene: &Scene, store: &str, key: &str) -> String {
    scene.command(&format!("state get puppet {key} {store}")).exits(0).text
}

fn commits_on_success_and_at_checkpoints_only(scene: &Scene, store: &str) {
    let script = [
        "state.set ok{i} v",
        "@2 retry no",
        "@3 panic no",
        "@4 state.checkpoint",
        "@4 state.set late v",
        "@4 spin",
        "@5 state.delete ok1",
        "@5 state.keys ",
    ];
    let log = scene.puppet(&format!("{store} --max-iterations 5 --watchdog 3s"), &script).exits(0);
    assert_eq!(log.mentions("starts empty").omits(Postgres::PASSWORD).output().last(), Some(&"ok4 ok5"));

    let too_fast = scene
        .puppet(
            &format!("{store} --min-iteration-time 1m"),
            &["calls", "@1 state.set hasty v", "@2 state.keys ", "@2 done"],
        )
        .exits(0);
    assert_eq!(too_fast.omits("starts empty").output(), ["1", "1", "ok4 ok5"]);
    let lost_writes = scene
        .puppet(&format!("{store} --name other"), &["calls", "state.get ok4", "@2 done", "state.set a b", "retry no"])
        .exits(0);
    assert_eq!(lost_writes.output(), ["1", "none", "1", "none"]);
}

fn lanes_and_processes_lose_no_update(scene: &Scene, store: &str) {
    let hosts = [(); 2].map(|()| {
        scene
            .puppet(&format!("{store} --concurrency 4 --max-iterations 200 --max-failures 1"), &["state.bump n"])
            .start()
    });
    let logs = hosts.map(|mut host| (host.process.wait(), host.log()).1);
    let outcomes: Vec<_> = logs.iter().flat_map(|log| log.outcomes()).collect();
    assert!(
        outcomes.len() == 400 && outcomes.iter().all(|outcome| ["success", "conflict"].contains(outcome)),
        "{outcomes:?}"
    );
    assert_eq!(stored(scene, store, "n"), outcomes.iter().filter(|outcome| **outcome == "success").count().to_string());
}

fn a_conflict_fails_the_iteration_whatever_the_plugin_returns(scene: &Scene, store: &str) {
    scene.write("flags/keep", "");
    let script =
        ["state.bump n", "say has read", "file.await flags/go", "try state.checkpoint", "@1 fatal gives up", "done"];
    let mut host = scene.puppet(&format!("{store} --dir flags"), &script).start();
    host.says("has read");
    scene.command(&format!("state set puppet n 41 {store}")).exits(0);
    scene.write("flags/go", "");
    assert_eq!(host.exits(0).outcomes(), ["conflict", "success"]);
    assert_eq!(stored(scene, store, "n"), "42");
}

fn an_iteration_never_sees_half_of_a_commit(scene: &Scene, store: &str) {
    let mut writer = scene.puppet(&format!("{store} --wait-time 2ms"), &["state.set a {i}", "state.set z {i}"]).start();
    writer.logs("iteration-success");
    // The last outlasts a snapshot that is not in use.
    for (between, successes) in [("state.scan 0", 400), ("state.scan 40", 50), ("sleep 300", 3)] {
        let mut reader = scene.puppet(store, &["state.get a", between, "state.get z"]).start();
        (0..successes).for_each(|_| drop(reader.logs("iteration-success")));
        let log = reader.drain();
        let torn = log
            .all("output")
            .windows(2)
            .position(|pair| pair[0]["iteration"] == pair[1]["iteration"] && pair[0]["message"] != pair[1]["message"]);
        assert_eq!(torn, None);
        assert!(log.all("iteration-failure").len() <= 1, "a reader is not starved: {}", log.text);
    }
}

fn limits_are_errors_that_the_plugin_can_handle(scene: &Scene, store: &str) {
    let fills: Vec<_> = (0..16).map(|index| format!("try state.fill k{index} 1048576")).collect();
    let long_key = format!("try state.set {} v", "k".repeat(1025));
    let script: Vec<_> = ["try state.fill big 1048577", &long_key]
        .into_iter()
        .chain(fills.iter().map(String::as_str))
        .chain(["done"])
        .collect();
    let log = scene.puppet(store, &script).exits(0);
    assert_eq!(log.mentions("may have 1MiB").mentions("1024 bytes").mentions("16MiB").output().len(), 3);
    assert_eq!(scene.command(&format!("state export {store}")).exits(0).text.matches("\"k").count(), 15);
}

fn the_command_line_reads_and_writes_it(scene: &Scene, store: &str) {
    let state = |arguments: &str| scene.shell(&arguments.replace("STATE", &format!("$HOST state {store}")));
    state(r#"STATE set a "k'; --" 'héllo' && printf '\377\0' | STATE set a bin && STATE set b x '' && STATE export > all.json"#).exits(0);
    assert_eq!(state("STATE list; STATE list a; STATE list a k").exits(0).text, "a\nb\nbin\nk'; --\nk'; --");
    state("STATE delete a bin && STATE delete b x && STATE get a bin").exits(1).mentions("has no key");

    scene.write("bad.json", scene.read("all.json").replace("\"\"", "7"));
    state("STATE import bad.json").exits(2).mentions("state export");
    state("STATE get a bin").exits(1);
    scene.write("windows.json", format!("\u{feff}{}", scene.read("all.json").replace('\n', "\r\n")));
    state("STATE import windows.json && STATE export | cmp - all.json").exits(0);
    assert_eq!(state("STATE get a bin | od -An -tx1").exits(0).text.trim(), "ff 00");
}

fn sigkills_lose_no_acknowledged_commit_and_tear_none(scene: &Scene, store: &str) {
    let mut random = fastrand::Rng::with_seed(200);
    let (kills, mut acknowledged) = (if store.ends_with("local") { 200 } else { 20 }, 0);
    for round in 0..=kills {
        let mut host = scene
            .puppet(
                store,
                &["@1 state.get a", "@1 state.get z", "state.bump a", "state.fill middle 20000", "state.bump z"],
            )
            .start();
        let [first, last] = [(); 2].map(|()| host.logs("output").text("message").parse().unwrap_or(0));
        assert!(first == last && first >= acknowledged, "{first} and {last} after {acknowledged} acknowledged commits");
        if round % 2 == 0 {
            host.logs("iteration-success");
        }
        std::thread::sleep(Duration::from_micros(random.u64(..15_000)));
        acknowledged = first + host.kill().all("iteration-success").len();
    }
    assert!(acknowledged > 0);
}

#[test]
fn data_dir_is_made_only_when_state_is_used() {
    let scene = scene();
    scene.puppet("", &["done"]).exits(0);
    scene.command("state list").exits(1).mentions("--data-dir");
    assert!(!scene.path(".wasm-iterate").exists());
    scene.puppet("", &["state.bump n", "done"]).env("STATE_DIRECTORY", scene.path("from-systemd")).exits(0);
    assert!(scene.path("from-systemd/state.db").exists());
}

#[test]
fn a_newer_format_is_refused() {
    let (scene, postgres) = (scene(), Postgres::start());
    let stores = ["--state-store local".into(), format!("--state-store {}", postgres.url())];
    stores.iter().for_each(|store| drop(scene.command(&format!("state set a k v {store}")).exits(0)));
    rusqlite::Connection::open(scene.path(".wasm-iterate/state.db"))
        .unwrap()
        .pragma_update(None, "user_version", 2)
        .unwrap();
    postgres.connect().run("update wasm_iterate_format set version = 2");
    for store in stores {
        scene.puppet(&store, &[]).exits(2).mentions("has format 2").mentions("upgrade");
        scene.command(&format!("state set a k w {store}")).exits(2);
    }
}

#[test]
fn state_in_format_1_opens() {
    let (scene, postgres) = (scene(), Postgres::start());
    scene.write(".wasm-iterate/keep", "");
    let sqlite = rusqlite::Connection::open(scene.path(".wasm-iterate/state.db")).unwrap();
    sqlite.execute_batch(include_str!("../formats/1/sqlite.sql")).unwrap();
    postgres.connect().run(include_str!("../formats/1/postgres.sql"));
    scene.write("export.json", include_str!("../formats/1/export.json"));
    scene.command("state import export.json --data-dir imported").exits(0);
    for store in ["--state-store local", &format!("--state-store {}", postgres.url()), "--data-dir imported"] {
        assert_eq!(scene.puppet(store, &["state.get cursor", "done"]).exits(0).output(), ["page 7"]);
    }
}

#[test]
fn an_unwritable_or_full_disk_is_a_clear_error_that_loses_nothing() {
    let scene = scene();
    scene.write("file", "");
    let log = scene.puppet("--data-dir file/data --max-failures 1 --max-iterations 2", &["try state.bump n"]).exits(1);
    assert_eq!(log.mentions("data-dir must be a writable folder").omits("gave-up").outcomes(), ["unavailable"; 2]);

    scene.puppet("", &["state.bump n", "done"]).exits(0);
    let script = format!(
        "ulimit -f 1400; exec $HOST run {} --log-format json --max-iterations 2 -- 'state.bump n' '@1 state.fill big 900000'",
        guest("puppet").display()
    );
    assert_eq!(scene.shell(&script).exits(0).outcomes(), ["unavailable", "success"]);
    assert_eq!(stored(&scene, "", "n"), "2");
}

#[test]
fn an_outage_of_the_store_is_not_the_plugins_fault() {
    let (scene, mut postgres) = (scene(), Postgres::start());
    let mut host = scene
        .puppet(&format!("--state-store {} --max-failures 1 --wait-time 10ms", postgres.url()), &["state.bump n"])
        .start();
    host.logs("iteration-success");
    postgres.halt();
    assert_eq!([(); 2].map(|()| host.logs("iteration-failure")["reason"].clone()), ["unavailable"; 2]);
    postgres.resume();
    host.logs("iteration-success");
    host.drain().omits(Postgres::PASSWORD);
}

#[test]
fn with_redis_a_store_must_be_chosen() {
    let (scene, redis) = (scene(), harness::Redis::start());
    let log = scene.puppet(&format!("--redis {} --max-iterations 2", redis.url()), &["try state.get n"]).exits(0);
    assert_eq!(log.mentions("--state-store local").all("denied").len(), 1);
}

#[test]
fn a_store_that_never_answers_is_not_the_plugins_fault() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!(
        "--state-store postgres://{}/x --watchdog 1s --max-failures 1 --max-iterations 2",
        silent.local_addr().unwrap()
    );
    let log = scene().puppet(&flags, &["state.bump n"]).exits(1);
    assert_eq!(log.mentions("did not answer").omits("gave-up").outcomes(), ["unavailable"; 2]);
}

#[test]
fn a_lock_on_the_data_folder_does_not_matter() {
    let scene = scene();
    scene.write("data/keep", "");
    let run = format!("flock data $HOST run {} --data-dir data -- 'state.bump n' done", guest("puppet").display());
    scene.shell(&run).exits(0).omits("failed");
}

#[test]
fn commits_to_a_silent_store_share_one_time_limit() {
    let (scene, postgres) = (scene(), Postgres::start());
    let wire = Wire::to(postgres.port);
    scene.write("flags/keep", "");
    let flags = format!("--state-store {} --concurrency 64 --dir flags", postgres.url_through(&wire));
    let mut host = scene.puppet(&flags, &["state.set k{i} v", "say staged", "file.await flags/go"]).start();
    (0..64).for_each(|_| drop(host.says("staged")));
    wire.go_silent();
    let began = harness::now();
    scene.write("flags/go", "");
    let mut lanes = std::collections::BTreeSet::new();
    while lanes.len() < 64 {
        let failure = host.logs("iteration-failure");
        assert!(failure["reason"] == "unavailable" && failure.time() - began < 45.0, "{failure:?}");
        lanes.insert(failure["lane"].as_u64());
    }
}

#[test]
fn a_large_export_streams_between_stores_and_one_that_breaks_off_imports_nothing() {
    let (scene, postgres) = (scene(), Postgres::start());
    let value = "x".repeat(1 << 20);
    let entries: Vec<_> = (0..96).map(|key| format!("\"{key}\": \"{value}\"")).collect();
    let export = format!(
        r#"{{"format": 1, "loops": {{"a": {{"k": {{"base64": "/w=="}}}}, "big": {{{}}}}}}}"#,
        entries.join(",")
    );
    scene.write("whole.json", &export);
    scene.write("cut.json", &export[..9 << 20]);
    let on_postgres = format!("--state-store {}", postgres.url());
    for store in ["", &on_postgres] {
        scene.command(&format!("state import cut.json {store}")).exits(2).mentions("nothing was imported");
        assert_eq!(scene.command(&format!("state list {store}")).exits(0).text, "");
    }
    // Less than the state itself.
    let script = format!(
        "set -e; ulimit -d 90000; $HOST state import whole.json; $HOST state export | $HOST state import {on_postgres}
         $HOST state export {on_postgres} > back.json"
    );
    scene.shell(&script).exits(0);
    let parsed = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert!(parsed(&scene.read("back.json")) == parsed(&export));
}
