//! The Postgres capability.

use harness::{Authority, Invocation, Postgres, Scene, Signal};

use crate::support::scene;

const ACTIVE: &str =
    "select count(*) from pg_stat_activity where application_name = 'wasm-iterate/puppet' and state <> 'idle'";

fn client(scene: &Scene, url: &str, flags: &str, script: &[&str]) -> Invocation {
    scene.puppet(&format!("--postgres {url} {flags}"), script)
}

#[test]
fn everyday_types_round_trip_and_the_rest_arrive_as_text() {
    let postgres = Postgres::start();
    postgres.connect().run("create type mood as enum ('calm'); alter database postgres set datestyle = 'German'; alter database postgres set timezone = 'Asia/Kolkata'");
    let odd = "sql.query select 'calm'::mood, date '2027-01-02', timestamp '1970-01-01 00:00:01', timestamptz 'infinity', array[[1],[2]], null, '{}'::int[]";
    let log =
        client(&scene(), &postgres.url(), "", &["sql.types", odd, "sql.execute select generate_series(1, 5)", "done"])
            .exits(0);
    let odd = r#"Scalar(Text("calm")) Scalar(Text("2027-01-02")) Scalar(Timestamp(1000000)) Scalar(Timestamptz(9223372036854775807)) Scalar(Text("{{1},{2}}")) Null Array([])"#;
    assert_eq!(log.output(), ["all types round-trip", odd, "5"]);
}

#[test]
fn errors_carry_their_sqlstate_and_results_have_a_cap() {
    let script = [
        "try sql.query select 1 / 0",
        "try sql.query select repeat('x', 40000000)",
        "try sql.query select null from generate_series(1, 2000000)",
        "try sql.query copy (select 1) to stdout",
        "sql.execute select null from generate_series(1, 2000000)",
        "done",
    ];
    let postgres = Postgres::start();
    let log = client(&scene(), &postgres.url(), "", &script).exits(0);
    assert_eq!(log.output().len(), 5);
    for (line, part) in log.output().iter().zip(["SQLSTATE 22012", "32MiB", "32MiB", "COPY", "2000000"]) {
        assert!(line.contains(part), "{line}");
    }
}

#[test]
fn without_the_grant_a_query_is_denied() {
    let log = scene().puppet("", &["try sql.query select 1", "try sql.commit select 1", "done"]).exits(0);
    assert_eq!(log.mentions("allow it with --postgres").all("denied").len(), 1);
}

#[test]
fn only_a_committed_transaction_takes_effect_and_an_open_one_fails_the_iteration() {
    let postgres = Postgres::start();
    let sql = postgres.connect();
    sql.run("create table t (n int primary key)");
    let script = [
        "@1 sql.commit insert into t values (1); insert into t values (11)",
        "@2 sql.rollback insert into t values (2)",
        "@3 sql.drop insert into t values (3)",
        "@4 sql.forget insert into t values (4)",
        "@5 sql.commit insert into t values (5); insert into t values (1)",
        "@6 try sql.execute begin",
        "@7 sql.drop select 1 / 0",
    ];
    let log = client(&scene(), &postgres.url(), "--max-iterations 7", &script).exits(0);
    assert_eq!(log.outcomes(), ["success", "success", "error", "error", "error", "error", "success"]);
    log.mentions("left open").mentions("23505").mentions("one of its statements had failed");
    assert_eq!(sql.run("select string_agg(n::text, ' ') from t"), "1 11");
}

#[test]
fn queries_run_at_once_up_to_the_size_of_the_pool() {
    let (scene, postgres) = (scene(), Postgres::start());
    let sql = postgres.connect();
    sql.run("select pg_advisory_lock(1)");
    let script = format!("sql.together {}", ["select pg_advisory_xact_lock_shared(1)"; 9].join(";"));
    let mut host = client(&scene, &postgres.url(), "--postgres-pool-size 3 --wait-time 1h", &[&script]).start();
    sql.until(ACTIVE, "3");
    sql.run("select pg_advisory_unlock(1)");
    assert_eq!(host.logs("output")["message"], "9");
    assert_eq!(sql.run(&ACTIVE.replace("<>", "=")), "3");
}

fn cancels_what_is_abandoned(postgres: &Postgres, url: &str) {
    let (scene, sql) = (scene(), postgres.connect());
    sql.run("create table t (n int)");
    let script = [
        "@1 try sql.impatient select pg_sleep(3600)",
        "@1 sql.commit lock table t; insert into t values (1); select pg_sleep(3600)",
        "sql.query select count(*) from t",
    ];
    let mut host =
        client(&scene, url, "--max-iteration-time 3s --wait-time 1h --wait-time-after-fail 1ms", &script).start();
    host.says("timed out after 300ms");
    assert_eq!(host.logs("iteration-failure")["reason"], "deadline");
    assert_eq!(host.logs("output")["message"], "Scalar(Integer(0))");
    sql.until(ACTIVE, "0");
}

#[test]
fn a_timeout_or_a_kill_cancels_the_query_and_frees_its_locks() {
    let postgres = Postgres::start();
    cancels_what_is_abandoned(&postgres, &postgres.url());
}

#[test]
fn works_behind_pgbouncer_in_transaction_mode() {
    let postgres = Postgres::start();
    let bouncer = postgres.bouncer();
    postgres.connect().run("create type mood as enum ('calm')");
    let script = [
        "sql.types",
        "sql.quiet select 'calm'::mood from generate_series(1, 5000)",
        "sql.commit select 1; select 2",
        "state.bump n{i}",
    ];
    let flags = format!("--concurrency 6 --max-iterations 30 --state-store {}", bouncer.url);
    assert_eq!(client(&scene(), &bouncer.url, &flags, &script).exits(0).outcomes(), ["success"; 30]);
    cancels_what_is_abandoned(&postgres, &bouncer.url);
}

#[test]
fn a_drain_lets_a_transaction_finish_and_a_cut_off_cancels_it() {
    let (scene, postgres) = (scene(), Postgres::start());
    let sql = postgres.connect();
    sql.run("create table t (n int); select pg_advisory_lock(1)");
    let script = ["sql.commit insert into t values (1); select pg_advisory_xact_lock(1)"];
    let waiting = "select count(*) from pg_locks where not granted";
    for (timeout, status) in [("100ms", 3), ("2m", 0)] {
        let mut host =
            client(&scene, &postgres.url(), &format!("--graceful-shutdown-timeout {timeout}"), &script).start();
        sql.until(waiting, "1");
        host.signal(Signal::TERM);
        host.logs("draining");
        if status == 0 {
            sql.run("select pg_advisory_unlock(1)");
        }
        host.exits(status);
        sql.until(waiting, "0");
    }
    assert_eq!(sql.run("select count(*) from t"), "1");
}

#[test]
fn a_server_restart_between_iterations_costs_no_failure() {
    let (scene, mut postgres) = (scene(), Postgres::start());
    scene.write("flags/keep", "");
    let mut host = client(
        &scene,
        &postgres.url(),
        "--dir flags --max-iterations 2",
        &["@2 file.await flags/go", "sql.quiet select 1"],
    )
    .start();
    host.logs("iteration-success");
    postgres.halt();
    postgres.resume();
    scene.write("flags/go", "");
    assert_eq!(host.exits(0).outcomes(), ["success"; 2]);
}

#[test]
fn tls_follows_sslmode() {
    let (scene, authority) = (scene(), Authority::default());
    let (secure, plain) = (Postgres::start_with(Some(&authority)), Postgres::start());
    let script = ["try sql.query select ssl from pg_stat_ssl where pid = pg_backend_pid()", "done"];
    let (by_address, ca) = (secure.url().replace("localhost", "127.0.0.1"), authority.ca_file().display().to_string());
    for (url, options, expected) in [
        (secure.url(), String::new(), "true"),
        (secure.url(), "sslmode=disable".into(), "false"),
        (secure.url(), "sslmode=require&channel_binding=require".into(), "true"),
        (secure.url(), "sslmode=verify-full".into(), "UnknownIssuer"),
        (secure.url(), format!("sslmode=verify-full --ca-file {ca}"), "true"),
        (by_address.clone(), format!("sslmode=verify-full&sslrootcert={ca}"), "not valid for name"),
        (by_address, format!("sslmode=verify-ca&sslrootcert={ca}"), "true"),
        (plain.url(), "sslmode=require".into(), "does not offer TLS"),
        (plain.url().replace("hunter2", "hunter2x"), String::new(), "password authentication failed"),
    ] {
        let log = client(&scene, &format!("{url}?{options}"), "", &script).exits(0);
        assert!(log.omits(Postgres::PASSWORD).output()[0].contains(expected), "{options}: {}", log.text);
    }
}

#[test]
fn a_killed_iterations_session_is_not_inherited() {
    let postgres = Postgres::start();
    let script = [
        "@1 sql.quiet select pg_advisory_lock(1), set_config('work_mem', '77kB', false)",
        "@1 spin",
        "sql.query show work_mem",
    ];
    let scene = scene();
    let mut host =
        client(&scene, &postgres.url(), "--watchdog 1s --wait-time 1h --wait-time-after-fail 1ms", &script).start();
    assert!(!host.logs("output").text("message").contains("77kB"));
    postgres.connect().until("select count(*) from pg_locks where locktype = 'advisory'", "0");
}

#[test]
fn a_transaction_left_open_after_recovering_from_an_error_fails_the_iteration() {
    let postgres = Postgres::start();
    client(&scene(), &postgres.url(), "--max-iterations 1", &["sql.drop savepoint a; select 1 / 0; rollback to a"])
        .exits(1)
        .mentions("left open");
}
