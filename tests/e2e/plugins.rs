//! The plugins in `plugins/`, on real input.

use std::fs;
use std::time::SystemTime;

use harness::{Postgres, Scene, Sql, Web, guest, repository};

use crate::queue::SCHEMA;
use crate::support::scene;

const SESSIONS: &str =
    "create table sessions as select n as id, n <= 1200 as expired from generate_series(1, 1300) as n";
#[test]
fn the_demo_hangs_is_stopped_and_carries_on() {
    let log = scene().run(guest("demo"), "--watchdog 1s --max-iterations 4").exits(0);
    assert_eq!(
        log.mentions("wait_for_lock").mentions("17984 primes").outcomes(),
        ["success", "success", "watchdog", "success"]
    );
}

#[test]
fn prune_files_deletes_old_files_and_nothing_else() {
    let scene = scene();
    for name in ["logs/new", "logs/old", "logs/deep/old", "outside/old"] {
        scene.write(name, "");
        if name.ends_with("old") {
            fs::File::open(scene.path(name)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
    }
    std::os::unix::fs::symlink("../outside", scene.path("logs/link")).unwrap();
    let prune = |flags| scene.run(guest("prune-files"), &format!("--max-iterations 1 --env MAX_AGE=30d {flags}"));
    assert_eq!(prune("--dir logs::/data --env DRY_RUN=1").exits(0).output().len(), 2);
    prune("--dir logs::/data").exits(1).mentions("::rw");
    prune("--dir logs::/data::rw").exits(0);
    assert_eq!(
        ["logs/new", "logs/old", "logs/deep/old", "logs/link/old"].map(|name| scene.path(name).exists()),
        [true, false, false, true]
    );
}

#[test]
fn sql_job_runs_batches_until_none_is_left() {
    let (scene, postgres) = (scene(), Postgres::start());
    let sql = postgres.connect();
    sql.run(SESSIONS);
    let statement = "SQL=delete from sessions where id in (select id from sessions where expired limit 500)";
    let mut host = scene
        .run(guest("sql-job"), &format!("--postgres {} --wait-time 1h", postgres.url()))
        .args(&["--env", statement])
        .start();
    host.until(|record| record.is("iteration-success") && record["iteration"] == 4);
    assert_eq!((host.drain().outcomes().len(), sql.run("select count(*) from sessions")), (4, "100".into()));
}

#[test]
fn sql_job_makes_one_call_for_each_time_and_warns_of_a_statement_that_never_runs_dry() {
    let (scene, postgres) = (scene(), Postgres::start());
    let job = |flags: &str| {
        let flags = format!("--postgres {} {flags}", postgres.url());
        scene.run(guest("sql-job"), &flags).args(&["--env", "SQL=select now()"])
    };
    let log = job("--max-iterations 2").args(&["--schedule", "* * * * * *"]).exits(0);
    let seconds: Vec<_> = log.all("iteration-success").iter().map(|record| record.time() as u64).collect();
    assert!(seconds[0] < seconds[1], "{seconds:?}");
    let log = job("--env REPEAT=true --wait-time 1h --max-iterations 1500").exits(0);
    assert_eq!(log.text.matches("has not run dry in 1000 batches").count(), 1);
}

#[test]
fn api_poller_keeps_its_place_and_honours_retry_after() {
    let (scene, web) = (scene(), Web::start());
    let poll = |iterations| {
        scene
            .run(
                guest("api-poller"),
                &format!("--allow-http {0} --env URL={0}/feed --max-iterations {iterations}", web.url),
            )
            .exits(0)
    };
    let second = "/feed?cursor=a%2Fb";
    web.answer("/feed", 200, &[], r#"{"items": [1, 2], "next_cursor": "a/b"}"#);
    web.answer(second, 429, &[("retry-after", "1")], "");
    web.answer(second, 503, &[("retry-after", "1")], "");
    web.answer(second, 200, &[], r#"{"items": [3]}"#);
    web.answer(second, 204, &[], "");
    assert_eq!(poll(4).output(), ["1", "2", "3"]);
    assert!(web.requests()[1..].windows(2).all(|pair| (pair[1].at - pair[0].at).as_secs() >= 1));
    assert_eq!(poll(1).outcomes(), ["success"]);
    web.answer(second, 200, &[], r#"{"items": [3, 4]}"#);
    assert_eq!(poll(1).output(), ["4"]);
}

/// Sets up what `plugins/loops.toml` needs, and gives that file with `api` as its API.
pub fn example_service(scene: &Scene, sql: &Sql, api: &str) -> String {
    sql.run(&format!("{SESSIONS}; {SCHEMA} insert into jobs (payload) values ('1')"));
    scene.write("spool/keep", "");
    let example = fs::read_to_string(repository().join("plugins/loops.toml")).unwrap();
    example.replace("https://api.example.com", api).replace("../target", &format!("{}/target", repository().display()))
}

#[test]
fn the_example_file_runs_them_together() {
    let (scene, postgres, web) = (scene(), Postgres::start(), Web::start());
    let example = example_service(&scene, &postgres.connect(), &web.url);
    web.answer("/events", 200, &[], r#"{"items": ["an event"]}"#);
    let mut host = scene
        .loops("--listen 127.0.0.1:0", &example.replace("30 3 * * *", "* * * * * *"))
        .env("DATABASE_URL", postgres.url())
        .start();
    let mut waiting = vec!["expire-sessions", "deliver-jobs", "follow-events", "prune-spool"];
    while !waiting.is_empty() {
        let success = host.logs("iteration-success");
        waiting.retain(|name| success["loop"] != *name);
    }
    host.drain().mentions("an event").omits("iteration-failure");
}
