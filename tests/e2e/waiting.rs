//! What a kill and `status` say of where a handler is stuck.

use harness::{Postgres, Redis, Web};

use crate::support::{TOKEN, listening, scene, wat};

#[test]
fn a_kill_names_what_was_waited_for_and_nothing_secret() {
    let (scene, web, postgres, redis) = (scene(), Web::start(), Postgres::start(), Redis::start());
    scene.write("data/note", "");
    scene.shell("mkfifo data/pipe").exits(0);
    let (url, silent_socket) = (&web.url, format!("127.0.0.1:{}", redis.port));
    let grants = format!(
        "--allow-http {url} --allow-tcp {silent_socket} --postgres {} --dir data::/d --env KEY",
        postgres.url()
    );
    for (script, what) in [
        (format!("http.get {url}/silent"), format!("for GET {url}/silent")),
        (format!("http.twenty {url}/item"), format!("for GET {url}/item/7")),
        (format!("http.get {url}/drip"), format!("for more of the response to GET {url}/drip")),
        (
            "sql.query select pg_sleep(60),\n 'a-secret' /* a-secret-of-20-bytes */".into(),
            "for the statement `select pg_sleep(60), ? /* SECRET1xxxxxxxxxxxxx */`".into(),
        ),
        (
            "sql.together select pg_sleep(60);select pg_sleep(61)".into(),
            "for the statement `select pg_sleep(60)`, and for 1 more".into(),
        ),
        (format!("tcp.hear {silent_socket}"), format!("for the socket to {silent_socket}")),
        ("file.read /d/pipe".into(), "for the file /d/pipe".into()),
        ("sleep 3600000".into(), "for a sleep of 1h".into()),
    ] {
        let run = scene.puppet(&format!("{grants} --watchdog 300ms --max-failures 0"), &["file.read /d/note", &script]);
        let mut host = run.env("KEY", "a-secret-of-20-bytes").start();
        let failure = host.fails_with(&what);
        let message = failure.text("message");
        assert!(message.contains("; it had been waiting ") && message.ends_with(&what), "{message}");
        host.kill().omits("a-secret");
    }
}

#[test]
fn a_query_string_and_a_secret_path_stay_out() {
    let (scene, web) = (scene(), Web::start());
    let wire = harness::Wire::to(web.port);
    wire.go_silent();
    let origin = format!("http://127.0.0.1:{}", wire.port);
    let run = scene.run(
        harness::guest("api-poller"),
        &format!("--allow-http {origin} --env URL --watchdog 100ms --max-failures 0"),
    );
    let mut host = run.env("URL", format!("{origin}/hooks/T000/B000?since=yesterday")).start();
    host.fails_with(&format!("for GET {origin}/SECRET"));
    host.kill().omits("T000").omits("since");
}

#[test]
fn a_handler_that_computes_is_waiting_for_nothing() {
    let (scene, web) = (scene(), Web::start());
    let script = [&format!("http.start {}/silent", web.url), "spin"];
    let mut host =
        scene.puppet(&format!("--allow-http {} --watchdog 100ms --max-failures 0", web.url), &script).start();
    let failure = host.until(|record| record.text("backtrace").starts_with("puppet::basics::spin_for_ever"));
    assert!(!failure.text("message").contains("waiting"), "{failure:?}");
}

#[test]
fn a_preview_1_module_that_sleeps_says_so() {
    let module = r#"(module (import "wasi_snapshot_preview1" "poll_oneoff" (func $poll (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1) (data (i32.const 16) "\01") (data (i32.const 29) "\01")
        (func (export "_start") (drop (call $poll (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))))"#;
    let scene = scene();
    scene
        .run(wat(&scene, "p.wasm", module), "--max-iteration-time 50ms --max-failures 0")
        .start()
        .fails_with("for a sleep");
}

#[test]
fn a_panics_backtrace_starts_at_the_plugins_own_frame() {
    let log = scene().puppet("--max-iterations 1", &["panic oh"]).exits(1);
    assert!(log.failure().text("backtrace").starts_with("puppet::basics::obey\n"), "{}", log.text);
}

#[test]
fn status_shows_the_same_of_a_running_iteration() {
    let (scene, web) = (scene(), Web::start());
    let toml = format!("[loops.a]\nplugin = PUPPET\nallow-http = '{0}'\nargs = ['http.get {0}/silent']", web.url);
    let (_host, api) = listening(&scene, "", &toml);
    web.hit("/silent");
    let waiting =
        harness::eventually("a wait", || api.get("/api/loops/a")["current"]["waiting_for"].as_object().cloned());
    assert_eq!(waiting["what"], format!("GET {}/silent", web.url));
    scene
        .command("status")
        .env("WASM_ITERATE_ADMIN_TOKEN", TOKEN)
        .exits(0)
        .mentions(&format!("for GET {}/silent", web.url));
}
