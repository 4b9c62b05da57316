//! `record` and `replay`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use harness::{Authority, Log, Postgres, Record, Redis, Scene, Signal, Web, guest, repository};

use crate::support::{scene, wat};

/// What an iteration printed, and how it failed.
fn course(log: &Log, iteration: &serde_json::Value) -> Vec<String> {
    let own = log.records.iter().filter(|record| record["iteration"] == *iteration && !record.is("notice"));
    own.map(|record| ["event", "reason", "message", "backtrace"].map(|field| record.text(field)).join(" ")).collect()
}

#[track_caller]
pub fn replay(scene: &Scene, failure: &Record, more: &str, status: i32) -> Log {
    scene.command(&format!("replay --log-format json {} {more}", failure.text("recording"))).exits(status)
}

#[track_caller]
pub fn replays_alike(scene: &Scene, log: &Log, failure: &Record) {
    let replayed = replay(scene, failure, "", 1);
    let (again, live) = (course(&replayed, &failure["iteration"]), course(log, &failure["iteration"]));
    assert!(again == live, "{again:#?}\n{live:#?}\n{}", recording(failure));
    replayed.omits("not how the recorded");
}

fn recording(failure: &Record) -> String {
    fs::read_to_string(failure.text("recording")).unwrap()
}

/// Records one iteration, which must fail.
#[track_caller]
fn record(scene: &Scene, flags: &str, script: &[&str]) -> Log {
    scene.puppet(&format!("--record kept --max-iterations 1 {flags}"), script).exits(1)
}

#[test]
fn a_thousand_failures_of_a_racing_guest_replay_alike_with_the_servers_gone() {
    let scene = scene();
    let log = {
        let (web, postgres) = (Web::start(), Postgres::start());
        let flags = format!("--allow-http {} --postgres {} --max-failures 0", web.url, postgres.url());
        scene.puppet(&format!("{flags} --record kept --max-iterations 1000"), &[&format!("race {}", web.url)]).exits(1)
    };
    let (failures, state) = (log.all("iteration-failure"), scene.command("state export").exits(0).text);
    assert_eq!(failures.len(), 1000);
    assert!(log.text.matches("TimedOut").count() > 100 && log.text.matches("Ok(Ok(").count() > 100);
    std::thread::scope(|scope| {
        for some in failures.chunks(500) {
            scope.spawn(|| some.iter().for_each(|failure| replays_alike(&scene, &log, failure)));
        }
    });
    assert_eq!(scene.command("state export").exits(0).text, state);
}

#[test]
fn only_a_failure_leaves_a_file_which_is_private() {
    let scene = scene();
    let log = scene.puppet("--record kept --max-iterations 3", &["context", "@2 panic oh"]).exits(0);
    let files: Vec<_> = fs::read_dir(scene.path("kept")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files, [log.failure().text("recording")].map(std::path::PathBuf::from));
    let modes = [&files[0], &scene.path("kept")].map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);
    replays_alike(&scene, &log, log.failure());
}

#[test]
fn each_way_of_failing_replays() {
    let (scene, web, postgres, redis) = (scene(), Web::start(), Postgres::start(), Redis::start());
    let (url, socket) = (&web.url, format!("localhost:{}", redis.port));
    let grants =
        format!("--allow-http {url} --allow-http http://127.0.0.1:1 --allow-tcp {socket} --allow-tcp 127.0.0.1:1");
    let grants = format!("{grants} --allow-tcp 127.0.0.1:{} --postgres {}", web.port, postgres.url());
    let cases: &[(&str, &[&str])] = &[
        ("--watchdog 200ms", &["say before", "spin"]),
        ("--max-iteration-time 500ms --watchdog 300ms", &["work 400", "sleep 9999"]),
        ("--fuel 1000000", &["spin"]),
        ("--max-memory 16MiB", &["allocate 64"]),
        ("", &["recurse"]),
        ("", &["clock now", "env", "time-left", "log hello", "fatal no"]),
        (
            "",
            &["try http.get http://127.0.0.1:1", "try http.get http://127.0.0.1:2", &format!("http.get {url}/broken")],
        ),
        ("", &[&format!("try http.impatient {url}/silent 50"), &format!("http.impatient {url}/drip 50")]),
        ("", &[&format!("http.upload {url}/size 40"), &format!("http.twenty {url}/item"), "retry no"]),
        ("", &["sql.types", "try sql.query select nothing", "sql.commit select 1; select 1/0; select 2"]),
        ("", &["try sql.execute begin", "try sql.impatient select pg_sleep(9)", "sql.drop select 1"]),
        (
            "",
            &[
                &format!("*3 tcp.redis {socket}"),
                &format!("tcp.async {socket}"),
                "try tcp.ping 127.0.0.1:2",
                "tcp.ping 127.0.0.1:1",
            ],
        ),
        ("", &[&format!("tcp.echo 127.0.0.1:{}", web.port), "retry no"]),
        ("--redis redis://127.0.0.1:1", &["state.get a"]),
    ];
    let logs: Vec<_> =
        cases.iter().map(|(flags, script)| record(&scene, &format!("{grants} {flags}"), script)).collect();
    let denied = record(&scene, "", &["sql.query select 1"]);
    drop((web, postgres, redis));
    logs.iter().chain([&denied]).for_each(|log| replays_alike(&scene, log, log.failure()));
}

#[test]
fn a_hang_takes_no_time_and_the_trace_shows_what_came_before() {
    let (scene, web) = (scene(), Web::start());
    let script = [&format!("http.get {}/a", web.url), "state.get k", &format!("http.get {}/silent", web.url)];
    let flags =
        format!("--allow-http {} --record kept --watchdog 0 --max-iteration-time 300ms --max-failures 0", web.url);
    let failure = scene.puppet(&flags, &script).start().fails_with("/silent");
    fs::write(failure.text("recording"), recording(&failure).replace("\"300ms\"", "\"20h\"")).unwrap();
    let replayed = replay(&scene, &failure, "--trace", 1);
    assert_eq!((replayed.outcomes(), replayed.failure().number("duration_ms")), (vec!["deadline"], 72e6));
    replayed
        .mentions("/a → 200 after")
        .mentions(": hello")
        .mentions("/silent → no answer")
        .mentions(r#"state get \"k\" → none"#);
}

#[test]
fn a_drain_a_conflict_and_an_outage_replay() {
    let (scene, mut postgres) = (scene(), Postgres::start());
    let mut host = scene
        .puppet("--record kept --graceful-shutdown-timeout 200ms", &["say in", "until-stop", "say out", "sleep 9999"])
        .start();
    host.says("in");
    host.signal(Signal::TERM);
    let log = host.exits(3);
    replays_alike(&scene, &log, log.failure());

    let mut host = scene.puppet("--record kept --concurrency 4", &["state.bump n", "sleep 5"]).start();
    host.logs("iteration-failure");
    let log = host.drain();
    assert_eq!(log.failure()["reason"], "conflict");
    replays_alike(&scene, &log, log.failure());

    let mut host = scene
        .puppet(&format!("--record kept --wait-time 20ms --postgres {}", postgres.url()), &["sql.quiet select 1"])
        .start();
    host.logs("iteration-success");
    postgres.halt();
    host.logs("iteration-failure");
    let log = host.drain();
    assert_eq!(log.failure()["reason"], "unavailable");
    replays_alike(&scene, &log, log.failure());
}

#[test]
fn a_scheduled_run_keeps_its_time() {
    let scene = scene();
    let log = scene
        .puppet("--record kept --once --for 2020-02-02T02:02:02Z --max-failures 1", &["for run", "retry no"])
        .exits(1);
    assert_eq!(replay(&scene, log.failure(), "", 1).output(), ["run 1580608922000"]);
}

#[test]
fn secrets_and_credentials_have_placeholders_and_the_replay_still_matches() {
    let (scene, authority) = (scene(), Authority::default());
    let web = Web::start_tls(&authority);
    web.answer(
        "/token?client=p%40ss%2F%22w%C3%B6rd%22",
        200,
        &[("set-cookie", "sid=from-the-server; Path=/")],
        "issued-0123456789",
    );
    scene.write("header", "Bearer set-by-the-host\n");
    let flags = format!(
        "--allow-http {} --ca-file {} --env CLIENT --record kept --max-iterations 1",
        web.url,
        authority.ca_file().display()
    );
    let with_login = web.url.replace("://", "://user:in-the-url@");
    let run = scene.run(guest("puppet"), &format!("{flags} --postgres postgres://u:of-the-database@127.0.0.1:1/d"));
    let run = run.args(&["--http-headers", &format!("{} Authorization=file:header", web.url), "--"]);
    let log = run
        .args(&[&format!("http.get {with_login}/head"), &format!("log-in {}", web.url)])
        .env("CLIENT", "p@ss/\"wörd\"")
        .exits(1);
    log.mentions("set-by-the-host").mentions("issued-0123456789");

    let (kept, replayed) = (recording(log.failure()), replay(&scene, log.failure(), "--trace", 1));
    for secret in [
        "p@ss",
        "p%40ss",
        "set-by-the-host",
        "issued-",
        "from-the-server",
        "a-long-session",
        "in-the-url",
        "of-the-database",
    ] {
        assert!(!kept.contains(secret), "{secret} is in:\n{kept}");
        replayed.omits(secret);
    }
    assert!(kept.contains("?api_key=xxxxx"));
    assert!(replayed.failure().text("message").starts_with("SECRET"));
    replayed.omits("not how the recorded");
}

#[test]
fn files_are_as_they_were_found_and_the_real_ones_stay() {
    let scene = scene();
    ["b", "a", "sub/c", "old", "linked"]
        .iter()
        .for_each(|name| scene.write(&format!("data/{name}"), format!("text of {name}")));
    scene.write("outside", "out of reach");
    std::os::unix::fs::symlink("sub/../a", scene.path("data/link")).unwrap();
    std::os::unix::fs::symlink("../outside", scene.path("data/escape")).unwrap();
    let script = [
        "file.list /d",
        "file.read /d/link",
        "try file.read /d/escape",
        "try file.read /d/none",
        "file.write /d/b new",
        "file.read /d/b",
        "file.move /d/sub /d/moved",
        "file.move /d/moved/c /d/claimed",
        "file.read /d/claimed",
        "file.list /d/moved",
        "file.link /d/linked /d/twin",
        "file.read /d/twin",
        "retry no",
    ];
    let log = record(&scene, "--dir data::/d::rw", &script);
    let kept = recording(log.failure());
    assert!(["out of reach", "text of old", "text of b"].iter().all(|text| !kept.contains(text)), "{kept}");
    fs::remove_dir_all(scene.path("data")).unwrap();
    replays_alike(&scene, &log, log.failure());
    assert!(!scene.path("data").exists());

    fs::write(log.failure().text("recording"), kept.replace("file.read /d/link", "file.read /d/old")).unwrap();
    replay(&scene, log.failure(), "", 2).mentions("the file /d/old").mentions("its size alone");
}

#[test]
fn a_key_whose_write_was_refused_is_recorded_when_it_is_read() {
    let scene = scene();
    scene.command("state set puppet k old").exits(0);
    let log = record(&scene, "", &["try state.fill k 2000000", "state.get k", "retry no"]);
    assert_eq!(log.output().last(), Some(&"old"));
    replays_alike(&scene, &log, log.failure());
}

#[test]
fn plain_commands_replay() {
    let scene = scene();
    let log = scene.run(guest("command"), "--record kept --max-iterations 1 --env A=b").args(&["--", "3"]).exits(1);
    replays_alike(&scene, &log, log.failure());

    let import = |name: &str, params: &str| {
        format!(r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {params}) (result i32)))"#)
    };
    let imports = [
        import("path_open", "i32 i32 i32 i32 i32 i64 i64 i32 i32"),
        import("fd_read", "i32 i32 i32 i32"),
        import("fd_write", "i32 i32 i32 i32"),
        import("random_get", "i32 i32"),
        import("clock_time_get", "i32 i64 i32"),
    ];
    let module = format!(
        r#"(module {} (memory (export "memory") 1) (data (i32.const 0) "\20\00\00\00\40\00\00\00note")
            (func (export "_start")
                (drop (call $path_open (i32.const 3) (i32.const 1) (i32.const 8) (i32.const 4) (i32.const 0)
                    (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 16)))
                (drop (call $fd_read (i32.load (i32.const 16)) (i32.const 0) (i32.const 1) (i32.const 20)))
                (drop (call $random_get (i32.const 48) (i32.const 32)))
                (drop (call $clock_time_get (i32.const 0) (i64.const 0) (i32.const 80)))
                (drop (call $fd_write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 20)))
                unreachable))"#,
        imports.concat()
    );
    scene.write("data/note", "from a file");
    let log = scene.run(wat(&scene, "module.wasm", &module), "--record kept --max-iterations 1 --dir data").exits(1);
    fs::remove_dir_all(scene.path("data")).unwrap();
    replays_alike(&scene, log.mentions("from a file"), log.failure());
}

#[test]
fn a_mended_plugin_gets_the_same_answers_until_it_asks_something_new() {
    let (scene, web) = (scene(), Web::start());
    let poller = fs::read(guest("api-poller")).unwrap();
    scene.write("p.wasm", &poller);
    web.answer("/events", 200, &[], r#"{"data": [1]}"#);
    let log = scene
        .run("p.wasm", &format!("--record kept --max-iterations 1 --allow-http {0} --env URL={0}/events", web.url))
        .exits(1);
    let (failure, kept) = (log.failure(), recording(log.failure()));

    scene.write("p.wasm", [&poller[..], b"\0\x02\x01x"].concat());
    replay(&scene, failure, "", 2).mentions("has changed since the recording");
    assert_eq!(replay(&scene, failure, "p.wasm", 1).failure()["message"], failure["message"]);

    let edit = |old, new| fs::write(failure.text("recording"), kept.replacen(old, new, 1)).unwrap();
    edit("env = { ", "env = { ITEMS = '/data', ");
    replay(&scene, failure, "p.wasm", 2).mentions(r#"the plugin asks:   the state key \"seen\""#);
    edit("/events\" }", "/v2/events\" }");
    let asked = format!("the plugin asks:   GET {}/v2/events", web.url);
    replay(&scene, failure, "p.wasm", 2)
        .mentions(&asked)
        .mentions(&format!("the recording has: GET {}/events", web.url));

    edit("env = { ", "env = { ITEMS = '/data', ");
    scene.command(&format!("test p.wasm {}", failure.text("recording"))).exits(0);
    edit("", "");
    scene
        .command(&format!("test p.wasm {}", failure.text("recording")))
        .exits(1)
        .mentions("+ error: the page has no list");
}

#[test]
fn a_failure_that_needs_an_older_instances_memory_says_so() {
    let scene = scene();
    let log = scene.puppet("--record kept --max-iterations 3", &["third-call retry no"]).exits(1);
    replay(&scene, log.failure(), "", 0).mentions("earlier iterations (2)").mentions(r#"instance = \"fresh\""#);
}

#[test]
fn a_recording_and_its_folder_have_caps() {
    let (scene, web) = (scene(), Web::start());
    web.release();
    let log = record(
        &scene,
        &format!("--allow-http {}", web.url),
        &[&format!("http.download {}/big/800", web.url), "retry no"],
    );
    assert!(recording(log.failure()).len() < 24 << 20);
    replay(&scene, log.failure(), "", 2).mentions("reached its cap of 16MiB");

    scene.write("kept/notes.toml", "");
    let log = scene
        .puppet(
            "--record kept --max-failures 0 --max-iterations 1100",
            &["@1 retry a rare thing", "retry order {i} is late"],
        )
        .exits(1);
    assert_eq!(fs::read_dir(scene.path("kept")).unwrap().count(), 1001);
    assert!(recording(log.failure()).contains("a rare thing") && scene.path("kept/notes.toml").exists());
}

#[test]
fn loops_that_fail_together_stay_within_the_cap_of_their_folder() {
    let scene = scene();
    let loops: String = (0..50).map(|number| format!("[loops.l{number}]\n")).collect();
    let defaults = "plugin = PUPPET\nargs = ['retry no']\nrecord = 'kept'\nwait-time-after-fail = 0\n\
                    max-failures = 0\nmax-iterations = 30";
    scene.loops("", &format!("[defaults]\n{defaults}\n{loops}")).exits(1);
    assert_eq!(fs::read_dir(scene.path("kept")).unwrap().count(), 1000);
}

#[test]
fn a_disk_that_takes_no_recording_costs_one_warning() {
    let scene = scene();
    let script = format!(
        "trap '' XFSZ; ulimit -f 1; exec $HOST run --log-format json --wait-time-after-fail 0 --max-iterations 4 --record kept {}",
        wat(&scene, "p.wasm", r#"(module (func (export "_start") unreachable))"#)
    );
    let log = scene.shell(&script).exits(1);
    assert_eq!(log.outcomes(), ["trap"; 4]);
    assert!(log.failure().text("message").contains("unreachable"));
    assert_eq!((log.text.matches("cannot keep recordings").count(), log.failure().text("recording")), (1, ""));
    assert_eq!(fs::read_dir(scene.path("kept")).unwrap().count(), 0);
}

#[test]
fn no_plugin_may_reach_the_recordings() {
    let scene = scene();
    scene.write("data/file", "");
    scene.puppet("--dir data --record data/kept", &[]).exits(2).mentions("set record elsewhere");
    for loops in [
        "[loops.a]\ndir = 'data'\n[loops.b]\nrecord = 'data/kept'",
        "[loops.a]\nrecord = 'data'\n[loops.b]\ndir = 'data'",
    ] {
        scene.loops("", &format!("[defaults]\nplugin = EMPTY\n{loops}")).exits(2).mentions("set record elsewhere");
    }
}

#[test]
fn a_recording_in_format_1_replays() {
    let file = repository().join("tests/formats/scenario-1/recording.toml");
    let log = scene()
        .command("replay --log-format json")
        .args(&[file.to_str().unwrap(), guest("puppet").to_str().unwrap()])
        .exits(1);
    assert_eq!(
        log.output(),
        fs::read_to_string(file.with_file_name("output.txt")).unwrap().lines().collect::<Vec<_>>()
    );
}

#[test]
fn referenced_settings_that_are_no_secrets_replay() {
    let scene = scene();
    scene.write("data/logs/old", "");
    scene.shell("touch -d 2001-01-01 data/logs/old").exits(0);
    let run =
        scene.run(guest("prune-files"), "--record kept --max-iterations 1 --dir data::/data --env DIR --env MAX_AGE");
    let log = run.env("DIR", "/data/logs").env("MAX_AGE", "365d").exits(1);
    replays_alike(&scene, log.mentions("/data/logs/old"), log.failure());
}

#[test]
fn readings_with_which_a_new_instance_sets_itself_up_do_not_use_up_the_recorded_ones() {
    let scene = scene();
    let script = ["set-up", "clock first", "clock second", "@2 retry no"];
    let log = scene.puppet("--record kept --max-iterations 2 --wait-time 0", &script).exits(1);
    replays_alike(&scene, &log, log.failure());
}
