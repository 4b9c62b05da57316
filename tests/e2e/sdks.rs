//! The Python and JavaScript SDKs, in real plugins. The cases are in `tests/scripted`, with their own assertions.

use harness::{Authority, Invocation, Log, Postgres, Scene, Web};

use crate::projects::{javascript, python, slowly};
use crate::recording::{replay, replays_alike};
use crate::support::{Api, scene};

#[derive(Clone, Copy, PartialEq)]
enum Language {
    Python,
    JavaScript,
}
use Language::{JavaScript, Python};

impl Language {
    /// One iteration for each case, whose name is written as in Python.
    fn cases(self, scene: &Scene, flags: &str, cases: &[&str]) -> Invocation {
        let mut list = cases.join(",");
        while let Some(at) = list.find('_').filter(|_| self == JavaScript) {
            list.replace_range(at..at + 2, &list[at + 1..at + 2].to_uppercase());
        }
        let plugin = if self == Python { python() } else { javascript() };
        scene.run(plugin, &format!("--max-failures 0 --max-iterations {} {flags}", cases.len())).args(&["--", &list])
    }

    #[track_caller]
    fn passes(self, flags: &str, cases: &[&str]) -> Log {
        let scene = scene();
        let mut host = self.cases(&scene, &format!("--watchdog 0 {flags}"), cases).start();
        host.process.patience *= 5;
        host.process.wait();
        let log = host.log();
        assert!(log.outcomes() == vec!["success"; cases.len()], "{:#?}", failures(&log));
        log
    }

    /// How a failure names the line of a file of cases that holds `code`.
    fn place(self, file: &str, code: &str) -> String {
        let (folder, extension) = if self == Python { ("python", "py") } else { ("js", "js") };
        let path = format!("cases/{file}.{extension}");
        let source = std::fs::read_to_string(harness::repository().join("tests/scripted").join(folder).join(&path));
        format!("(at {path}:{})", source.unwrap().lines().position(|line| line.contains(code)).unwrap() + 1)
    }
}

/// Makes a test of each function for each language.
macro_rules! in_both {
    ($($test:ident,)+) => {
        mod python {
            $(#[test] fn $test() { super::$test(super::Python) })+
        }
        mod javascript {
            $(#[test] fn $test() { super::$test(super::JavaScript) })+
        }
    };
}

in_both! {
    failures_name_the_users_line,
    top_level_code_runs_with_the_real_variables,
    logs_have_their_levels,
    state_and_the_supervisor_work,
    values_and_transactions_are_native,
    a_job_runs_10000_times_in_level_memory,
    a_consumer_is_one_function_of_one_job,
    recordings_replay,
}

fn failures(log: &Log) -> Vec<&str> {
    log.all("iteration-failure").into_iter().map(|failure| failure.text("message")).collect()
}

fn https() -> (Authority, Web, String) {
    let authority = Authority::default();
    let web = Web::start_tls(&authority);
    let flags = format!("--allow-http {0} --env URL={0} --ca-file {1}", web.url, authority.ca_file().display());
    (authority, web, flags)
}

/// The cases assert what they are answered, and `min-iteration-time` fails each at its end.
fn recordings_replay(language: Language) {
    let (scene, postgres, (_authority, web, flags)) = (scene(), Postgres::start(), https());
    let flags = format!("{flags} --env OTHER_URL={} --postgres {} --record kept --watchdog 0", web.url, postgres.url());
    let request = if language == Python { "web.with_httpx" } else { "web.unread" };
    let cases =
        ["outcomes.stores", "database.values", "database.transactions", "database.overlap", "web.overlap", request];
    let log = slowly(language.cases(&scene, &format!("{flags} --min-iteration-time 19m"), &cases), 1);
    assert_eq!(log.outcomes(), ["too-fast"; 6], "{:#?}", failures(&log));
    let warm = slowly(language.cases(&scene, &flags, &["outcomes.nothing", "web.overlap", "web.races"]), 1);
    drop((web, postgres));
    for failure in log.all("iteration-failure") {
        let replayed = replay(&scene, failure, "", 1);
        assert_eq!(replayed.outcomes(), ["too-fast"], "{}", replayed.text);
    }
    replays_alike(&scene, &warm, warm.failure());
}

fn failures_name_the_users_line(language: Language) {
    let (host_error, fatal) =
        if language == Python { ("host_error_in_with", "fatal_in_with") } else { ("host_error", "fatal") };
    let cases = ["nothing", "wrong_type", "wrong_return", host_error, "soon", "spin", "nothing", fatal];
    let cases = cases.map(|case| format!("outcomes.{case}"));
    let log = language.cases(&scene(), "--watchdog 3s", &cases.each_ref().map(String::as_str)).exits(1);
    assert_eq!(log.outcomes(), ["success", "error", "error", "error", "success", "watchdog", "success", "fatal"]);
    let [wrong_type, wrong_return, denied, _, fatal] = failures(&log)[..] else { panic!() };
    assert!(wrong_type.starts_with("TypeError: a value must be"), "{wrong_type}");
    assert!(wrong_type.ends_with(&language.place("outcomes", r#"state.set("key", 5)"#)), "{wrong_type}");
    assert!(wrong_return.starts_with("TypeError: run must return"), "{wrong_return}");
    assert!(denied.ends_with(&format!("--postgres URL {}", language.place("outcomes", "select 1"))), "{denied}");
    assert_eq!(fatal, format!("no use {}", language.place("outcomes", "no use")));
    assert!(log.output().iter().any(|line| line.ends_with(" 7 0 1")), "{:?}", log.output());
    log.omits("sdk/").omits("/1/");
}

fn top_level_code_runs_with_the_real_variables(language: Language) {
    let log = language.passes("--env GREETING=hi", &["outcomes.nothing", "outcomes.done"]);
    assert_eq!(log.output(), ["hi 1 0 0"]);

    let log = language.cases(&scene(), "--env GREETING=broken", &["outcomes.nothing"; 2]).exits(1);
    assert!(matches!(failures(&log)[..], [one, two] if one == two && one.contains("Error: at the top (at ")));

    let case = if language == Python { "library.random_number" } else { "outcomes.random_number" };
    let log = language.passes("--instance fresh", &[case; 2]);
    assert_ne!(log.output()[0], log.output()[1]);
}

fn logs_have_their_levels(language: Language) {
    let scene = scene();
    let mut host = language.cases(&scene, "--listen 127.0.0.1:0 --keep-running", &["outcomes.logs"]).start();
    let api = Api::of(&mut host);
    for (level, message) in [("error", "bad news"), ("warn", "careful"), ("info", "fine")] {
        let record = host.logs("log");
        assert!(record["level"] == level && record.text("message").starts_with(message), "{record:?}");
        assert!(level != "error" || record["field.order"] == "7", "{record:?}");
    }
    host.logs("iteration-success");
    assert!(api.open("/metrics").1.contains(r#"region="eu"} 2"#));
    host.drain().omits("hidden");
}

fn state_and_the_supervisor_work(language: Language) {
    language.passes("", &["outcomes.stores"]);
    language.passes("--once --for 2027-01-02T02:30:00Z", &["outcomes.supervisor"]);
}

fn values_and_transactions_are_native(language: Language) {
    let postgres = Postgres::start();
    let cases = ["database.values", "database.transactions", "database.overlap", "database.values"];
    language.passes(&format!("--postgres {}", postgres.url()), &cases).mentions("23505 t_pkey [");
    let sql = postgres.connect();
    // In JavaScript, two more were inserted by statements that nothing awaited.
    assert_eq!(sql.run("select count(*) from t"), if language == Python { "2" } else { "4" });
    sql.until("select count(*) from pg_stat_activity where query like 'select pg_sleep(36%' and state = 'active'", "0");
}

fn a_job_runs_10000_times_in_level_memory(language: Language) {
    let (scene, postgres, (_authority, web, flags)) = (scene(), Postgres::start(), https());
    postgres.connect().run("create table orders (id int, total numeric)");
    let flags = format!("{flags} --postgres {} --listen 127.0.0.1:0 --keep-running", postgres.url());
    let mut sizes = Vec::new();
    // The second host goes on from the first's cursor.
    for iterations in [100, 10_000] {
        let mut host = language.cases(&scene, &format!("{flags} --max-iterations {iterations}"), &["web.job"]).start();
        let api = Api::of(&mut host);
        for done in 1..=iterations {
            let end = host.until(|record| record.is("iteration-success") || record.is("iteration-failure"));
            assert!(end.is("iteration-success"), "{end:?}");
            if done == 7000 || done == 9900 {
                let metrics = api.open("/metrics").1;
                let line = metrics.lines().find(|line| line.starts_with("wasm_iterate_memory_bytes")).unwrap();
                sizes.push(line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
                web.requests();
            }
        }
        host.drain();
    }
    // JavaScript's heap levels off near 110 MiB, but its last step, of 8 MiB, comes early or late. If the job's garbage
    // were kept, it would be at 190 MiB by now.
    let most = if language == Python { sizes[0] + sizes[0] / 20 } else { 128 << 20 };
    assert!(sizes[0] > 0 && sizes[1] <= most, "{sizes:?}");
    assert_eq!(postgres.connect().run("select sum(total) from orders"), "202000.00");
    let name = if language == Python { "scripted-python" } else { "scripted-js" };
    scene.command(&format!("state get {name} cursor")).exits(0).mentions("20200");
}

fn a_consumer_is_one_function_of_one_job(language: Language) {
    let postgres = Postgres::start();
    let (sql, flags) = (postgres.connect(), format!("--postgres {}", postgres.url()));
    language.cases(&scene(), &flags, &["database.queue"]).exits(1).mentions("run sdk/jobs.sql");
    sql.run(crate::queue::SCHEMA);
    sql.run("insert into jobs (payload) select to_jsonb(unnest('{bad,one,hopeless,two}'::text[]))");
    language.passes(&flags, &["database.queue", "database.queue_again"]).mentions("did one 1").mentions("did two 1");
    let left = "select string_agg(concat_ws(' ', attempts, dead_at is null, right(last_error, 3)), ', ' order by id)";
    assert_eq!(sql.run(&format!("{left} from jobs")), "1 t bad, 1 f use");
}

#[test]
fn javascripts_timers_replay_alike_though_the_recorded_instance_was_warm() {
    let scene = scene();
    let flags = "--record kept --watchdog 0 --wait-time-after-fail 0";
    let log = slowly(JavaScript.cases(&scene, flags, &["outcomes.racing_timers"; 10]), 1);
    assert!(matches!(failures(&log)[..], [.., last] if last.starts_with("RangeError")), "{:?}", failures(&log));
    for failure in log.all("iteration-failure") {
        assert_eq!(failures(&replay(&scene, failure, "", 1)), [failure.text("message")]);
    }
}

#[test]
fn pythons_redis_client_works_over_the_hosts_tls() {
    let (_redis, authority, port) = crate::tls_sockets::redis();
    let flags = format!("--allow-tls localhost:{port} --env PORT={port} --ca-file {}", authority.ca_file().display());
    assert_eq!(Python.passes(&flags, &["web.over_tls"; 2]).output(), ["1", "2"]);
}

#[test]
fn pythons_http_libraries_work_over_https() {
    let (_authority, _web, flags) = https();
    Python.passes(&flags, &["web.with_urllib", "web.with_requests", "web.with_httpx", "web.overlap"]);
    Python.passes(&format!("{flags} --env RUN=1"), &["web.overlap"; 2]);
}

#[test]
fn pythons_sockets_work_beside_urllib3() {
    let web = Web::start();
    let flags = format!("--allow-http {0} --env URL={0} --allow-tcp localhost:{1}", web.url, web.port);
    Python.passes(&flags, &["web.sockets"]);
}

#[test]
fn pythons_library_and_packages_have_their_data() {
    Python.passes("", &["library.standard_library", "library.own_files"]);
}

#[test]
fn pythons_retry_and_fatal_pass_through_a_task_group() {
    let log = Python.cases(&scene(), "", &["outcomes.retry", "outcomes.fatal_in_group"]).exits(1);
    assert_eq!(log.omits("Traceback").mentions("later (at").outcomes(), ["error", "fatal"]);
}

#[test]
fn fetch_behaves_as_on_the_web() {
    let ((_authority, _web, flags), other) = (https(), Web::start());
    let flags = format!("{flags} --allow-http {0} --env OTHER_URL={0}", other.url);
    let log = JavaScript.passes(&flags, &["web.bodies", "web.redirects", "web.overlap", "web.unread", "web.overlap"]);
    assert_eq!(log.text.matches("returned before a fetch").count(), 1);
}

#[test]
fn a_rejection_fails_the_iteration_only_if_nothing_handles_it() {
    let cases = [
        "outcomes.lost_rejection",
        "outcomes.stuck_on_lost_rejection",
        "outcomes.throwing_timer",
        "outcomes.lost_in_the_engine",
    ];
    let log = JavaScript.cases(&scene(), "", &cases).exits(1);
    let places = [r#"Error("lost")"#, "undefined.length", "setTimeout(() => JSON", "not JSON"];
    assert_eq!(failures(&log).len(), 4);
    for (failure, code) in failures(&log).into_iter().zip(places) {
        assert!(failure.starts_with("nothing handled") && failure.ends_with(&JavaScript.place("outcomes", code)));
    }
    JavaScript.passes("", &["outcomes.handled_rejections", "outcomes.timers"]).omits("in a later iteration");
}

#[test]
fn a_failure_in_javascript_calls_off_what_runs_beside_it() {
    let postgres = Postgres::start();
    let flags = format!("--postgres {}", postgres.url());
    let log = JavaScript.cases(&scene(), &flags, &["database.fails_beside_others", "database.values"]).exits(0);
    assert_eq!(log.mentions("division by zero (SQLSTATE 22012) (at cases/").outcomes(), ["error", "success"]);
}

#[test]
fn the_sdks_own_tests_pass() {
    let tests = harness::repository().join("guest-sdk");
    let python = python().parent().unwrap();
    let pytest =
        format!("cd {python:?} && .venv/bin/pytest -p no:cacheprovider -c pyproject.toml {tests:?}/python/tests");
    slowly(scene().shell(&pytest), 0).mentions(" passed");
    slowly(scene().shell(&format!("node --test {tests:?}/js/tests/*.js")), 0).mentions("fail 0");
}
