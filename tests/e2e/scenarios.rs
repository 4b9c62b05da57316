//! `test`

use harness::{Postgres, guest, repository};

use crate::support::{scenario, scene};

#[test]
fn each_example_passes_its_scenarios() {
    let (scene, postgres) = (scene(), Postgres::start());
    let folders = std::fs::read_dir(repository().join("plugins")).unwrap().map(|entry| entry.unwrap().path());
    for folder in folders.filter(|path| path.is_dir()) {
        let name = folder.file_name().unwrap().to_str().unwrap();
        // A lease runs out by the server's clock, which virtual time does not move.
        let flags = if name == "queue-worker" { "" } else { "--kill-everywhere" };
        let test = format!("test {} {}/scenarios {flags}", guest(name).display(), folder.display());
        scene.command(&test).env("DATABASE_URL", postgres.url()).exits(0);
    }
    assert_eq!(postgres.connect().run("select count(*) from pg_database where datname like 'wasm%'"), "0");
}

#[test]
fn a_week_of_schedule_and_of_backoff_is_exact() {
    let expect = "[expect]\nstarts = ['2h', '26h', '49h', '73h', '97h', '121h', '145h']\nstate = { runs = 7 }";
    let settings = format!("schedule = '0 3 * * *'\ntimezone = 'Europe/Berlin'\n{expect}");
    scenario("start = 2030-03-29T00:00:00Z\nfor = '7d'", &["state.bump runs"], &settings, "", 0);

    let settings =
        "wait-time = '1m'\nwait-time-after-fail = 0\n[expect]\noutcomes = { 'error: no' = 10080 }\ngave-up = true";
    scenario("for = '6d 23h 59m 30s'", &["retry no"], settings, "", 0).mentions("10080 iterations");
    let seeded = |seed| {
        scenario(&format!("seed = {seed}\niterations = 9"), &["clock at", "retry no"], "[expect]\noutput = []", "", 1)
            .text
    };
    let times = |text: String| text.lines().filter(|line| line.contains("+ at")).collect::<String>();
    assert!(times(seeded(1)) == times(seeded(1)) && times(seeded(1)) != times(seeded(2)));
}

#[test]
fn faults_are_injected() {
    let text = r#"
        watchdog = "20m"
        max-iteration-time = 0
        [[http]]
        request = "POST https://a.test/..."
        status = 503
        times = 2
        [[http]]
        request = "POST https://a.test/pay"
        fault = "silence"
        [[http]]
        request = "POST https://a.test/pay"
        fault = "reset"
        [[http]]
        request = "POST https://a.test/pay"
        sent = "10 EUR"
        sent-headers = { idempotency-key = "k" }
        after = "1m"
        [[fault]]
        kind = "conflict"
        iteration = 5
        [[fault]]
        kind = "state-unavailable"
        iteration = 6
        [[fault]]
        kind = "stop"
        iteration = 7
        after = "2m"
        [expect]
        outcomes = ["error: ... 503 ...", "error", "watchdog", "error: ...Terminated...", "conflict", "unavailable", "wait"]
        requests = ["POST https://a.test/pay 10 EUR", "..."]
        state = { charged = "yes" }"#;
    scenario("iterations = 9", &["charge https://a.test/pay k", "@7 until-stop"], text, "", 0);
}

#[test]
fn queries_sockets_and_files_are_scripted() {
    let text = r#"
        [files]
        "/in/note" = "a note"
        [[query]]
        sql = "select ... from   t"
        columns = ["a", "b", "c", "d"]
        rows = [[1, true, {}, { k = [1] }]]
        [[query]]
        sql = "insert into t"
        sqlstate = "23505"
        [[query]]
        sql = "select 1"
        fault = "unavailable"
        [[tcp]]
        address = "cache.test:80"
        talk = [{ send = "GET /hello HTTP/1.0\r\n\r\n", after = "3s", receive = "hi\n" }]
        [expect]
        outcomes = ["unavailable"]
        output = ["Scalar(Integer(1)) Scalar(Boolean(true)) Null Scalar(Json(...", "23505", "error: ...rolled back...", "hi", "a note"]
        queries = ["select a, b from t", "begin", "insert into t", "commit", "select 1"]
        files = { "/in/note" = "a note", "/in/new" = "text" }"#;
    let script = [
        "sql.query select a, b from t",
        "try sql.commit insert into t",
        "tcp.ping cache.test:80",
        "file.read /in/note",
        "file.write /in/new text",
        "sql.query select 1",
    ];
    scenario("", &script, text, "", 0).mentions("in 3.0s of virtual time");
}

#[test]
fn each_mismatch_has_a_diff() {
    let text = "[state]\nold = 1\n[expect]\noutcomes = ['wait', 'done']\noutput = ['one 1', 'two']\nstate = { n = 1, old = 1 }";
    let log = scenario("", &["say one {i}", "state.bump n"], text, "", 1);
    log.mentions("s.toml ... FAILED")
        .mentions("    wait\n  - done\n  + wait")
        .mentions("    one 1\n  - two\n  + one 2");
    log.mentions("  - n = 1\n  + n = 2").omits("old").mentions("0 passed; 1 failed");

    let log = scenario("", &["http.get https://a.test/b"], "[[http]]\nrequest = 'GET https://a.test/a'", "", 1);
    log.mentions("the plugin asks:  GET https://a.test/b").mentions("the scenario has: GET https://a.test/a");
    scenario("", &["retry no"], "", "", 1).mentions("- success\n  + error: no");
    scenario("for = '1h'", &["now"], "", "", 1).mentions("iterations ran with no wait");
    scenario("", &[], "wait-tim = 1", "", 2).mentions("s.toml:4: wait-tim: did you mean `wait-time`?");
}

#[test]
fn a_scenarios_files_cannot_lead_out_of_its_folder() {
    let outside = scene();
    let through_link = format!("[files]\n'/d/a' = {{ link = {:?} }}\n'/d/a/planted' = 'x'", outside.path(""));
    scenario("", &[], &through_link, "", 2).mentions("cannot make /d/a");
    scenario("", &[], "[files]\n'/d/../../planted' = 'x'", "", 2).mentions("is in none of the granted folders");
    assert!(!outside.path("planted").exists());
}

#[test]
fn killing_everywhere_finds_a_double_charge() {
    let charge = |key: &str, status| {
        let answer = "[[http]]\nrequest = 'POST https://pay.test/charges'";
        scenario(
            "iterations = 2",
            &[&format!("charge https://pay.test/charges {key}")],
            answer,
            "--kill-everywhere",
            status,
        )
    };
    for key in ["none", "random", "try-{i}"] {
        let log = charge(key, 1);
        log.mentions("killed after POST https://pay.test/charges in iteration 1:").omits("killed before POST");
        log.mentions("POST https://pay.test/charges was repeated: it happened 2 times in the place of 1");
    }
    charge("order-7", 0).mentions("killed at 3 points");
}

#[test]
fn killing_everywhere_finds_a_repeated_write_behind_a_comment() {
    for comment in ["-- one more\n", "/* one more */"] {
        let script = [&format!("sql.execute {comment} insert into t values (1)"), "state.bump n"];
        scenario("", &script, "[[query]]\nsql = '...'\ncount = 1", "--kill-everywhere", 1).mentions("was repeated");
    }
}

#[test]
fn killing_everywhere_finds_an_end_that_differs() {
    let log =
        scenario("iterations = 2", &["state.bump a", "state.checkpoint", "state.bump b"], "", "--kill-everywhere", 1);
    log.mentions("killed after a checkpoint in iteration 2:").mentions("- a = 2\n    + a = 3");
    scenario("iterations = 2", &["state.bump a", "state.bump b"], "", "--kill-everywhere", 0);
    scenario("", &["file.resize /d/a 1"], "[files]\n'/d/a' = 'abc'", "--kill-everywhere", 0)
        .mentions("killed at 5 points");

    let postgres = Postgres::start();
    let server = format!(
        "[postgres]\nurl = '{}'\nsetup = 'create table t (id serial, n int); insert into t (n) values (1)'",
        postgres.url()
    );
    let log = scenario("", &["sql.execute update t set n = n + 1"], &server, "--kill-everywhere", 1);
    log.mentions("killed after update t").mentions("- {\"n\": 2}\n    + {\"n\": 3}");
    scenario("", &["sql.commit delete from t; insert into t (n) values (5)"], &server, "--kill-everywhere", 0);
}

#[test]
fn a_failure_has_its_status_though_nobody_reads_of_it() {
    let scene = scene();
    scene.write("scenarios/wrong.toml", "[expect]\noutcomes = ['error']");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let status = scene.command(&format!("test {}", guest("empty").display())).0.stdout(writer).status().unwrap();
    assert_eq!(status.code(), Some(1));
}
