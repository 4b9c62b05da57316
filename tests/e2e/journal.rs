//! What a restart remembers. Each test of the store runs on SQLite and on Postgres.

use harness::{Postgres, Scene, Signal, Sql, guest};

use crate::support::{history, listening, new_key, scene, sign, version};

struct Store<'a> {
    scene: &'a Scene,
    flags: String,
    postgres: Option<Sql>,
}

impl Store<'_> {
    fn sqlite(&self) -> rusqlite::Connection {
        std::fs::create_dir_all(self.scene.path("data")).unwrap();
        rusqlite::Connection::open(self.scene.path("data/journal.db")).unwrap()
    }

    fn run(&self, on_sqlite: &str, on_postgres: &str) {
        match &self.postgres {
            Some(sql) => drop(sql.run(on_postgres)),
            None => self.sqlite().execute_batch(on_sqlite).unwrap(),
        }
    }

    fn count(&self, condition: &str) -> i64 {
        let query = format!("select count(*) from wasm_iterate_journal where {condition}");
        match &self.postgres {
            Some(sql) => sql.run(&query).parse().unwrap(),
            None => self.sqlite().query_row(&query, [], |row| row.get(0)).unwrap(),
        }
    }
}

macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            use super::{Postgres, Store, scene};
            #[test] fn on_sqlite() {
                let scene = &scene();
                super::$test(scene, &Store { scene, flags: "--data-dir data".into(), postgres: None });
            }
            #[test] fn on_postgres() {
                let (scene, server) = (&scene(), Postgres::start());
                let flags = format!("--state-store {}", server.url());
                super::$test(scene, &Store { scene, flags, postgres: Some(server.connect()) });
            }
        })+
    };
}

on_both_stores!(
    health_and_the_last_success_survive_a_restart,
    a_pause_survives_a_restart,
    a_restart_after_a_rollback_runs_the_version_that_passed_if_it_is_still_trusted,
    runs_tells_what_failed_last_night_when_why_and_what_it_printed,
    a_flood_of_failures_takes_a_few_rows_and_pushes_out_nothing,
    the_history_of_many_loops_comes_whole_and_in_order,
    history_goes_after_keep_history,
    a_journal_in_a_newer_format_is_left_alone,
    a_journal_in_format_1_opens,
);

const FAILS_AT_NIGHT: &str = "[loops.nightly]\nplugin = PUPPET\nschedule = '30 2 * * *'\nmax-failures = 2
    wait-time-after-fail = 0\nargs = [\"say row 7 is \\u001b[31mbäd\", 'retry no such customer']";

fn metric(metrics: &str, name: &str) -> f64 {
    let line = metrics.lines().find(|line| line.starts_with(&format!("wasm_iterate_{name}{{"))).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

fn health_and_the_last_success_survive_a_restart(scene: &Scene, store: &Store) {
    let toml = |script| format!("[loops.a]\nplugin = PUPPET\nschedule = '@yearly'\nmax-failures = 1\nargs = {script}");
    let (mut host, api) = listening(scene, &store.flags, &toml("['@2 retry one bad row']"));
    for _ in 0..2 {
        api.post("/api/loops/a/trigger");
        host.logs("run-ended");
    }
    let last_success = metric(&api.open("/metrics").1, "last_success_timestamp_seconds");
    host.drain();

    let (mut host, api) = listening(scene, &store.flags, &toml("[]"));
    let (_, metrics) = api.open("/metrics");
    assert_eq!((api.open("/healthz/a").0, metric(&metrics, "gave_up")), (503, 1.0));
    assert!((metric(&metrics, "last_success_timestamp_seconds") - last_success).abs() < 1.0);
    assert!(api.get("/api/loops").to_string().contains("one bad row"));
    api.post("/api/loops/a/trigger");
    host.logs("run-ended");
    host.drain();
    assert_eq!(listening(scene, &store.flags, &toml("[]")).1.open("/healthz/a").0, 200);
}

fn a_pause_survives_a_restart(scene: &Scene, store: &Store) {
    let new_host = || listening(scene, &store.flags, "[loops.a]\nplugin = EMPTY");
    let (mut host, api) = new_host();
    api.post("/api/loops/a/pause");
    host.logs("paused");
    host.drain();
    let (mut host, api) = new_host();
    assert_eq!(api.until("a", "paused")["iterations"], 0);
    api.post("/api/loops/a/resume");
    host.logs("resumed");
    host.drain();
    new_host().0.logs("iteration-success");
}

fn a_restart_after_a_rollback_runs_the_version_that_passed_if_it_is_still_trusted(scene: &Scene, store: &Store) {
    let [old_key, new_key] = ["old", "new"].map(|name| new_key(scene, name));
    let ship = |name, body, key| {
        scene.write("p.wasm", version(name, body));
        sign(scene, key);
    };
    let run = |keys: &str| scene.run("p.wasm", &format!("{} --wait-time 20ms {keys}", store.flags));
    let both = format!("--trusted-key {old_key} --trusted-key {new_key}");
    ship("v1", "", "old");
    let mut host = run(&both).start();
    (0..4).for_each(|_| drop(host.logs("iteration-success")));
    ship("v2", "unreachable", "new");
    host.signal(Signal::HUP);
    host.logs("rolled-back");
    host.drain();

    assert_eq!(run(&format!("{both} --max-iterations 1")).exits(0).output(), ["v1"]);
    assert_eq!(run(&format!("--trusted-key {new_key} --max-failures 1")).exits(1).output(), ["v2"]);
    ship("v3", "", "new");
    assert_eq!(run(&format!("{both} --max-iterations 1")).exits(0).output(), ["v3"]);
}

fn runs_tells_what_failed_last_night_when_why_and_what_it_printed(scene: &Scene, store: &Store) {
    let mut host = scene.loops(&store.flags, FAILS_AT_NIGHT).with_clock("@2040-01-02 02:29:54").start();
    assert_eq!(host.logs("run-ended")["outcome"], "gave-up");
    host.kill();
    let shown = scene.command(&format!("runs nightly {}", store.flags)).exits(0);
    shown.mentions("gave-up  for 2040-01-02T02:30:00Z").mentions("no such customer").mentions("bäd").omits("\u{1b}");
    let failed = history(scene, &format!("--failed {}", store.flags));
    assert!(failed.iter().all(|entry| entry["loop"] == "nightly" && entry["scheduled_for"] == "2040-01-02T02:30:00Z"));
    assert_eq!(failed.iter().map(|entry| entry.text("outcome")).collect::<Vec<_>>(), ["gave-up", "failure"]);
    assert!(history(scene, &format!("another {}", store.flags)).is_empty());
}

fn a_flood_of_failures_takes_a_few_rows_and_pushes_out_nothing(scene: &Scene, store: &Store) {
    let flags = format!("{} --max-failures 0 --max-iterations 5000 --log-level error", store.flags);
    let mut host = scene.puppet(&flags, &["@1 panic the rare one", "retry number {i}"]).start();
    host.process.wait();
    let entries = history(scene, &store.flags);
    assert_eq!(entries.iter().map(|entry| entry.number("count")).sum::<f64>(), 5000.0);
    assert!(store.count("true") < 10 && entries.last().unwrap().text("message").contains("the rare one"));
}

fn the_history_of_many_loops_comes_whole_and_in_order(scene: &Scene, store: &Store) {
    let loops: String = (0..1200).map(|number| format!("[loops.l{number}]\n")).collect();
    let toml = format!("[defaults]\nplugin = PUPPET\nargs = ['fatal no']\non-give-up = 'stop'\n{loops}");
    scene.loops(&store.flags, &toml).exits(1);
    let entries = history(scene, &store.flags);
    let names: std::collections::BTreeSet<_> = entries.iter().map(|entry| entry.text("loop")).collect();
    assert_eq!((entries.len(), names.len()), (1200, 1200));
    assert!(entries.iter().rev().is_sorted_by_key(|entry| entry.text("at").parse::<jiff::Timestamp>().unwrap()));
}

fn history_goes_after_keep_history(scene: &Scene, store: &Store) {
    let fail =
        |clock| scene.puppet(&format!("{} --keep-history 2d", store.flags), &["fatal no"]).with_clock(clock).exits(1);
    for clock in ["-3d", "-30h", "+0"] {
        fail(clock);
    }
    assert_eq!((history(scene, &store.flags).len(), store.count("kind = 'failure'")), (2, 2));
}

fn a_journal_in_a_newer_format_is_left_alone(scene: &Scene, store: &Store) {
    scene.puppet(&store.flags, &["fatal no"]).exits(1);
    store.run("pragma user_version = 2", "update wasm_iterate_journal_format set version = 2");
    let log = scene.puppet(&store.flags, &["state.bump n", "@1 retry no", "done"]).exits(0);
    assert_eq!((log.text.matches("has format 2").count(), store.count("kind = 'failure'")), (1, 1));
    scene.command(&format!("runs {}", store.flags)).exits(1).mentions("upgrade");
}

fn a_journal_in_format_1_opens(scene: &Scene, store: &Store) {
    store.run(include_str!("../formats/journal-1/sqlite.sql"), include_str!("../formats/journal-1/postgres.sql"));
    let runs = || scene.command(&format!("runs {}", store.flags)).with_clock("@2040-01-03 02:40:00").exits(0);
    runs().mentions("gave-up  for 2040-01-02T02:30:00Z").mentions("no such customer").mentions("| row 7");

    // It has been paused, and rolled back from this file to `v1`.
    scene.write("p.wasm", "rejected");
    let toml = "[loops.nightly]\nplugin = 'p.wasm'\nschedule = '30 2 * * *'";
    let mut host = scene
        .loops(&format!("{} --listen 127.0.0.1:0", store.flags), toml)
        .env("WASM_ITERATE_ADMIN_TOKEN", crate::support::TOKEN)
        .with_clock("@2040-01-03 02:40:00")
        .start();
    let api = crate::support::Api::of(&mut host);
    host.until(|record| record.is("run-missed") && record["scheduled_for"] == "2040-01-03T02:30:00Z");
    let status = &api.get("/api/loops")[0];
    assert!(status["paused"] == true && status["last_failure"]["reason"] == "trap", "{status}");
    assert!(status["last_success"].as_str().unwrap().starts_with("2040-01-0"));
    api.post("/api/loops/nightly/trigger");
    assert_eq!(host.logs("output")["message"], "v1");
}

#[test]
fn a_bare_run_and_a_check_write_nothing() {
    let scene = scene();
    scene.puppet("", &["fatal no"]).exits(1);
    scene.write_loops(FAILS_AT_NIGHT);
    scene.command("check loops.toml").exits(0);
    scene.command("runs").exits(0).mentions("nothing is on record");
    assert!(!scene.path(".wasm-iterate").exists());
}

#[test]
fn where_it_cannot_be_written_the_host_says_so_once_and_runs() {
    let scene = scene();
    scene.write("file", "");
    let flags = "--data-dir file/data --max-iterations 3";
    let log = scene.run(guest("puppet"), flags).args(&["--schedule", "* * * * * *", "--", "@2 retry no"]).exits(0);
    assert_eq!((log.text.matches("without the journal").count(), log.all("run-ended").len()), (1, 2));
}

#[test]
fn a_journal_that_a_plugin_could_reach_is_not_kept() {
    let scene = scene();
    let log = scene.loops("", "[loops.a]\nplugin = EMPTY\ndir = ['.']\nmax-iterations = 1").exits(0);
    assert_eq!(log.text.matches("without the journal").count(), 1);
    assert!(!scene.path(".wasm-iterate/journal.db").exists());
}
