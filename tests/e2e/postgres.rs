//! The Postgres capability.

use harness::{Authority, Invocation, Postgres, Scene, Signal, Wire};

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
fn statements_that_are_started_together_share_a_round_trip_with_begin() {
    let postgres = Postgres::start();
    let (wire, together) = (Wire::to(postgres.port), "sql.commit-together select 1;select 2;select 3");
    let url = postgres.url().replace(&postgres.port.to_string(), &wire.port.to_string());
    let writes = |command: &str| {
        let before = wire.writes_to_server();
        client(&scene(), &url, "--max-iterations 1", &[&format!("*100 {command}")]).exits(0);
        (wire.writes_to_server() - before) / 100
    };
    assert_eq!([writes(together), writes("sql.commit select 1;select 2;select 3")], [2, 4]);
}

#[test]
fn statements_that_are_started_together_end_as_they_would_one_by_one() {
    let postgres = Postgres::start();
    let (sql, bouncer) = (postgres.connect(), postgres.bouncer());
    sql.run("create table t (n int primary key); create type mood as enum ('calm')");
    let large = format!("select length('{}')", "x".repeat(9000));
    let aborted = "the transaction was rolled back, because one of its statements had failed";
    let ended = "the statement's transaction or iteration has ended";
    let cases: [(&str, &[&str], &str); 7] = [
        ("select 1;insert into t values (1);select n from t", &["1", "", "1"], "1"),
        ("insert into t values (1);insert into t values (1);select 3", &["", "23505", "25P02", aborted], "0"),
        (
            "savepoint s;select 1 / 0;select 2;rollback to s;insert into t values (1)",
            &["", "22012", "25P02", "", ""],
            "1",
        ),
        ("select 1;rollback;insert into t values (1)", &["1", "", ended, ended], "0"),
        ("select array['calm'::mood];select 2;select 3", &[r#"Array([Some(Text("calm"))])"#, "2", "3"], "0"),
        ("select 'calm'::mood;select 1 / 0;select 3", &["calm", "22012", "25P02", aborted], "0"),
        (&format!("{large};{large};{large};select 4"), &["9000", "9000", "9000", "4"], "0"),
    ];
    for url in [&postgres.url(), &bouncer.url] {
        for (statements, expected, rows) in cases {
            let log = client(&scene(), url, "", &[&format!("try sql.show-together {statements}"), "done"]).exits(0);
            let output = log.output();
            let fits = output.iter().zip(expected).all(|(line, part)| line.contains(part));
            assert!(fits && output.len() == expected.len(), "{statements:.80}: {output:?}");
            assert_eq!(sql.run("with gone as (delete from t returning n) select count(*) from gone"), rows);
        }
    }
}

#[test]
fn a_kill_cancels_a_statement_that_was_sent_ahead() {
    let (scene, postgres) = (scene(), Postgres::start());
    let (sql, script) =
        (postgres.connect(), ["sql.show-together select 1;select pg_sleep(3600);select pg_sleep(3600)"]);
    let mut host = client(&scene, &postgres.url(), "--graceful-shutdown-timeout 10ms", &script).start();
    host.says("Integer(1)");
    host.signal(Signal::TERM);
    host.exits(3);
    sql.until(ACTIVE, "0");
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
fn a_cancel_goes_to_the_statements_server_though_its_name_has_moved() {
    let (scene, postgres) = (scene(), Postgres::start());
    let sql = postgres.connect();
    sql.run("create table t (n int); select pg_advisory_lock(1)");
    scene.write("hosts", "127.0.0.1 database.test\n");
    let url = postgres.url().replace("127.0.0.1", "database.test").replace("localhost", "database.test");
    let script = ["sql.query insert into t select 1 from pg_advisory_xact_lock(1)"];
    let host =
        client(&scene, &url, "--graceful-shutdown-timeout 10ms", &script).with_hosts_file(&scene.path("hosts")).start();
    sql.until("select count(*) from pg_locks where not granted", "1");
    scene.write("hosts", "127.0.0.2 database.test\n");
    scene.shell("touch -d tomorrow hosts").exits(0);
    host.signal(Signal::TERM);
    host.exits(3);
    sql.until(ACTIVE, "0");
    assert_eq!(sql.run("select count(*) from t"), "0");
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
        let flags = format!("--graceful-shutdown-timeout {timeout} --wait-time 1h");
        let mut host = client(&scene, &postgres.url(), &flags, &script).start();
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
        (by_address.clone(), format!("sslmode=verify-full&sslrootcert={ca}"), "not for the host"),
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
        client(&scene, &postgres.url(), "--watchdog 3s --wait-time 1h --wait-time-after-fail 1ms", &script).start();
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

#[test]
fn no_setting_of_the_server_changes_a_value() {
    let (scene, postgres) = (scene(), Postgres::start());
    postgres.connect().run(
        "alter database postgres set extra_float_digits = -5; alter database postgres set bytea_output = escape;
         alter database postgres set datestyle = 'SQL, DMY'; alter database postgres set intervalstyle = sql_standard;
         alter role postgres set timezone = 'Africa/Monrovia'; alter role postgres set array_nulls = off;
         alter role postgres set client_encoding = LATIN1; alter role postgres set standard_conforming_strings = off",
    );
    let bouncer = postgres.bouncer();
    for url in [postgres.url(), bouncer.url.clone()] {
        let flags = format!("--concurrency 3 --max-iterations 200 --max-failures 1 --state-store {url}");
        let script = ["sql.random {i}", "state.bump n{i}", "state.delete n{i}", "@1 sql.execute vacuum pg_am"];
        assert_eq!(client(&scene, &url, &flags, &script).exits(0).outcomes(), ["success"; 200]);
    }
    let shared = harness::output(scene.program("psql").args(["-XAtc", "show extra_float_digits", &bouncer.url]));
    assert_eq!(shared.trim(), "-5", "nothing is left set on a pooler's sessions");
}

#[test]
fn distant_times_and_arrays_of_enums_and_domains_arrive_as_what_they_are() {
    let postgres = Postgres::start();
    postgres.connect().run("create type mood as enum ('calm'); create domain id as int; create domain order_id as id");
    let query = "sql.query select timestamptz '9999-12-31 00:00Z', timestamp '0001-01-01 BC', \
                 '{calm,NULL}'::mood[], '{7}'::order_id[], 7::order_id, 'calm'::mood";
    let expected = r#"Scalar(Timestamptz(253402214400000000)) Scalar(Timestamp(-62167219200000000)) Array([Some(Text("calm")), None]) Array([Some(Integer(7))]) Scalar(Integer(7)) Scalar(Text("calm"))"#;
    assert_eq!(client(&scene(), &postgres.url(), "", &[query, query, "done"]).exits(0).output(), [expected; 2]);
}

#[test]
fn a_session_that_the_network_cuts_off_in_silence_is_ended() {
    for held in ["sql.hold lock table t", "sql.commit lock table t; insert into t values (1); select pg_sleep(3600)"] {
        let (scene, postgres) = (scene(), Postgres::start());
        let (sql, wire) = (postgres.connect(), Wire::to(postgres.port));
        sql.run("create table t (n int)");
        let locks = "select count(*) from pg_locks where relation = 't'::regclass and mode = 'AccessExclusiveLock'";
        let _host = client(&scene, &postgres.url_through(&wire), "--watchdog 3s --wait-time 1h", &[held]).start();
        sql.until(locks, "1");
        wire.forget_connections();
        sql.until(locks, "0");
        assert_eq!(sql.run("select count(*) from t"), "0");
    }
}

#[test]
fn the_server_ends_the_transaction_of_a_host_that_has_frozen() {
    let (scene, postgres) = (scene(), Postgres::start());
    let (sql, bouncer) = (postgres.connect(), postgres.bouncer());
    let _hosts = [postgres.url(), bouncer.url.clone()].map(|url| {
        let mut host =
            client(&scene, &url, "--max-iteration-time 3s", &["sql.hold select pg_advisory_xact_lock_shared(1)"])
                .start();
        host.says("holding");
        host.signal(Signal::STOP);
        host
    });
    sql.until("select count(*) from pg_locks where locktype = 'advisory'", "0");
}

#[test]
fn when_the_first_server_turns_read_only_a_loop_moves_to_the_writer() {
    let (scene, servers) = (scene(), [Postgres::start(), Postgres::start()]);
    let [first, second] = servers.each_ref().map(Postgres::connect);
    first.run("create table t (n int)");
    second.run("create table t (n int)");
    let url = format!(
        "{}?host=localhost,localhost&port={},{}&target_session_attrs=read-write",
        servers[0].url(),
        servers[0].port,
        servers[1].port
    );
    let mut host = client(&scene, &url, "--wait-time 20ms", &["sql.execute insert into t values (1)"]).start();
    host.logs("iteration-success");
    first.run("alter system set default_transaction_read_only = on");
    first.run("select pg_reload_conf()");
    second.until("select count(*) > 0 from t", "t");
    assert!(host.drain().all("iteration-failure").len() <= 1);
}

#[test]
fn the_hosts_tables_are_private_where_new_ones_are_granted_to_all() {
    let (scene, postgres) = (scene(), Postgres::start());
    let sql = postgres.connect();
    sql.run(
        "create role anon; create role reports; alter default privileges grant all on tables to anon, reports, public",
    );
    let open_to = |role| {
        sql.run(&format!(
            "select count(*) filter (where has_table_privilege('{role}', oid, 'select')) || ' of ' || count(*)
             from pg_class where relname like 'wasm_iterate%' and relkind = 'r'"
        ))
    };
    let run =
        || scene.puppet(&format!("--state-store {} --limit 1", postgres.url()), &["state.bump n", "done"]).exits(0);
    run();
    assert_eq!([open_to("anon"), open_to("reports")], ["0 of 6"; 2]);

    sql.run("grant select on wasm_iterate_state to anon, reports, public");
    run();
    assert_eq!([open_to("anon"), open_to("reports")], ["0 of 6", "1 of 6"]);
}
