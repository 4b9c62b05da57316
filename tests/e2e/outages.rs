//! A database that is away is not the plugin's fault.

use harness::{Host, Postgres, Scene, Signal, Wire, guest};

use crate::support::scene;

/// A loop that exits at its first own failure, once it has succeeded.
fn working(scene: &Scene, url: &str, flags: &str, script: &[&str]) -> Host {
    let mut host = scene.puppet(&format!("--postgres {url} --max-failures 1 --wait-time 10ms {flags}"), script).start();
    host.logs("iteration-success");
    host
}

/// Sees a few failures that are not blamed on the loop, ends the outage, and sees it recover.
#[track_caller]
fn rides_out(host: &mut Host, symptom: &str, mend: impl FnOnce()) {
    host.says(symptom);
    (0..2).for_each(|_| assert_eq!(host.logs("iteration-failure")["reason"], "unavailable"));
    mend();
    host.succeeds_anew("puppet");
}

#[test]
fn two_loops_on_defaults_are_both_running_after_ones_postgres_has_reset_its_connections() {
    let (scene, postgres) = (scene(), Postgres::start());
    let wire = Wire::to(postgres.port);
    let toml = format!(
        "[defaults]\nplugin = PUPPET\nwait-time = '10ms'\nwait-time-after-fail = 0\n[loops.other]\n[loops.puppet]\npostgres = '{}'\nargs = ['sql.commit select 1']",
        postgres.url_through(&wire)
    );
    let mut host = scene.loops("", &toml).start();
    host.logs_for("puppet", "iteration-success");
    wire.reset_all();
    (0..20).for_each(|_| drop(host.logs_for("puppet", "iteration-failure")));
    wire.mend();
    host.succeeds_anew("puppet");
    host.succeeds_anew("other");
    let log = host.drain();
    log.omits("gave-up");
    assert!(log.all("iteration-failure").iter().all(|one| one["loop"] == "puppet" && one["reason"] == "unavailable"));
}

#[test]
fn a_server_that_is_down_or_full_is_ridden_out_whatever_the_plugin_makes_of_it() {
    let (scene, mut postgres) = (scene(), Postgres::start());
    postgres.connect().run("create role app login password 'x'");
    let url = postgres.url().replace("postgres:hunter2", "app:x");
    let mut host = working(&scene, &url, "", &["sql.unwrap select 1"]);
    postgres.halt();
    rides_out(&mut host, "Connection refused", || postgres.resume());

    let sql = postgres.connect();
    sql.run("alter role app connection limit 0");
    sql.run("select pg_terminate_backend(pid) from pg_stat_activity where usename = 'app'");
    rides_out(&mut host, "too many connections", || drop(sql.run("alter role app connection limit -1")));
    host.drain();
}

#[test]
fn a_server_that_goes_silent_is_not_blamed_on_the_watchdog() {
    let (scene, postgres) = (scene(), Postgres::start());
    let wire = Wire::to(postgres.port);
    let mut host = working(&scene, &postgres.url_through(&wire), "--watchdog 1500ms", &["sql.quiet select 1"]);
    wire.go_silent();
    host.says("cannot reach Postgres to cancel");
    rides_out(&mut host, "has not answered a connection", || wire.mend());
    host.drain();
}

#[test]
fn a_server_that_turns_read_only_or_runs_out_of_disk_is_ridden_out_behind_pgbouncer_too() {
    let (scene, postgres) = (scene(), Postgres::start());
    let (sql, bouncer) = (postgres.connect(), postgres.bouncer());
    sql.run(
        "create table t (n int); create table disk (is_full bool); create function space() returns int language \
         plpgsql as 'begin if exists (select from disk) then raise disk_full; end if; return 1; end'",
    );
    let set_read_only = |value| {
        sql.run(&format!("alter system set default_transaction_read_only = {value}"));
        sql.run("select pg_reload_conf()");
    };
    for url in [&postgres.url(), &bouncer.url] {
        let mut host = working(&scene, url, "", &["sql.quiet insert into t values (space())"]);
        sql.run("begin read write; insert into disk values (true); commit");
        rides_out(&mut host, "53100", || drop(sql.run("delete from disk")));
        set_read_only("on");
        rides_out(&mut host, "25006", || set_read_only("off"));
        host.drain();
    }
}

#[test]
fn pgbouncer_without_its_server_is_an_outage() {
    let (scene, mut postgres) = (scene(), Postgres::start());
    let bouncer = postgres.bouncer();
    let mut host = working(&scene, &bouncer.url, "--watchdog 1500ms", &["sql.quiet select 1"]);
    postgres.halt();
    rides_out(&mut host, "Postgres", || postgres.resume());
    host.drain();
}

#[test]
fn a_wrong_password_an_unknown_server_and_bad_sql_are_the_loops_own_failures() {
    let (scene, postgres) = (scene(), Postgres::start());
    let bouncer = postgres.bouncer();
    let nowhere = format!("postgres://u@127.0.0.1:{}/d", harness::free_port());
    let run = |url: &str, script: &[&str]| scene.puppet(&format!("--postgres {url} --max-failures 1"), script).exits(1);
    assert_eq!(run(&nowhere, &["sql.quiet select 1"]).outcomes(), ["error"]);
    postgres.connect().run("create table t (n int)");
    for sql in ["select 1 / 0", "set transaction read only; insert into t values (1)"] {
        assert_eq!(run(&postgres.url(), &[&format!("sql.commit {sql}")]).outcomes(), ["error"]);
    }

    for url in [&postgres.url(), &bouncer.url] {
        scene.write("url", url);
        let toml = "[loops.a]\nplugin = PUPPET\npostgres = { file = 'url' }\nargs = ['sql.quiet select 1']\nwait-time = '10ms'";
        let mut host = scene.loops("", toml).start();
        host.logs("iteration-success");
        scene.write("url", url.replace("hunter2", "wrong"));
        assert_eq!(host.logs("iteration-failure")["reason"], "error");
    }
}

#[test]
fn an_outage_does_not_roll_a_new_version_back() {
    let (scene, postgres) = (scene(), Postgres::start());
    let (wire, mut bytes) = (Wire::to(postgres.port), std::fs::read(guest("puppet")).unwrap());
    scene.write("puppet.wasm", &bytes);
    let flags = format!("--postgres {} --max-failures 1 --wait-time 10ms", postgres.url_through(&wire));
    let mut host = scene.run("puppet.wasm", &flags).args(&["--", "sql.unwrap select 1"]).start();
    host.logs("iteration-success");
    wire.reset_all();
    bytes.extend(b"\0\x02\x01x");
    scene.write("puppet.wasm", &bytes);
    host.signal(Signal::HUP);
    host.logs("reloaded");
    host.logs("iteration-failure");
    rides_out(&mut host, "panicked", || wire.mend());
    host.drain().omits("rolled-back");
}

#[test]
fn a_patience_shorter_than_a_login_gets_a_connection_all_the_same() {
    let (scene, postgres) = (scene(), Postgres::start());
    let flags = format!("--postgres {} --max-failures 0 --wait-time 20ms", postgres.url());
    let mut host = scene.puppet(&flags, &["sql.hasty select 1"]).start();
    host.logs("iteration-success");
    host.drain();
}
