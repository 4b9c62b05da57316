//! Probes, metrics, the API, and the commands that use it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use harness::{Signal, repository};
use reqwest::Method;

use crate::support::{Api, TOKEN, listening, scene};

const WAITING: &str = "[loops.a]\nplugin = PUPPET\nwait-time = '1h'";

#[test]
fn probes_tell_a_live_host_from_a_working_loop() {
    let toml = "[defaults]\nplugin = PUPPET\nwait-time = '1h'\non-give-up = 'stop'\n[loops.fine]\n[loops.failing]\nargs = ['retry hunter2']\n\
                [loops.dead]\nargs = ['fatal no']\n[loops.busy]\nconcurrency = 8\nargs = ['work 3600000']";
    let scene = scene();
    let (mut host, api) = listening(&scene, "--graceful-shutdown-timeout 0", toml);
    [("fine", "waiting"), ("failing", "waiting"), ("dead", "gave-up"), ("busy", "running")]
        .into_iter()
        .for_each(|(name, state)| drop(api.until(name, state)));
    let paths = ["/healthz", "/readyz", "/healthz/fine", "/healthz/failing", "/healthz/dead", "/healthz/other"];
    assert_eq!(paths.map(|path| api.open(path).0), [200, 200, 200, 503, 503, 404]);
    assert_eq!(api.open("/healthz/failing").1, "its latest iteration failed (error); failing\n");

    host.signal(Signal::TERM);
    host.logs("draining");
    assert_eq!([api.open("/healthz").0, api.open("/readyz").0, api.post("/api/loops/fine/pause")], [200, 503, 503]);
}

#[test]
fn readiness_waits_for_the_plugins() {
    let (scene, web) = (scene(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let mut host = scene.run(format!("oci://{}/slow:1", web.local_addr().unwrap()), "--listen 127.0.0.1:0").start();
    let api = Api::of(&mut host);
    assert_eq!((api.open("/healthz").0, api.open("/readyz")), (200, (503, "loading plugins\n".into())));
    host.drain();
}

#[test]
fn metrics_pass_promtool_and_a_plugins_text_stays_text() {
    let script = r#"["count jobs a\"\\\n}", "gauge depth", "gauge bad-name", "count ids {i}", "@1 retry no"]"#;
    let toml = format!(
        "[loops.'a \"b\"']\nplugin = PUPPET\nwait-time = 0\nwait-time-after-fail = 0\nmax-iterations = 600\nfuel = 9000000\nargs = {script}\n[loops.limited]\nplugin = EMPTY\nlimit = 3"
    );
    let scene = scene();
    let (mut host, api) = listening(&scene, "", &toml);
    host.logs("stopped");
    let (_, metrics) = api.open("/metrics");
    for line in [
        r#"wasm_iterate_iterations_total{loop="a \"b\"",outcome="success"} 599"#,
        r#"wasm_iterate_iterations_total{loop="a \"b\"",outcome="error"} 1"#,
        r#"wasm_iterate_iteration_duration_seconds_bucket{loop="a \"b\"",le="+Inf"} 600"#,
        r#"wasm_iterate_plugin_jobs_total{loop="a \"b\"",kind="a\"\\\n}"} 1200.0"#,
        r#"wasm_iterate_plugin_depth{loop="a \"b\""} 1.5"#,
        r#"wasm_iterate_limit{loop="limited"} 3"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in:\n{metrics:.3000}");
    }
    assert_eq!(metrics.lines().filter(|line| line.starts_with("wasm_iterate_plugin_")).count(), 500);
    assert!(!metrics.contains(r#"fuel_used_total{loop="a \"b\""} 0"#));
    assert_eq!(host.drain().mentions("bad-name").text.matches("500 series").count(), 1);

    scene.write("metrics", &metrics);
    scene.shell("promtool check metrics < metrics").exits(0);
    let documented = include_str!("../../docs/observing.md");
    let names = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE wasm_iterate_")?.split(' ').next())
        .filter(|name| !name.starts_with("plugin_"));
    names.for_each(|name| assert!(documented.contains(&format!("`{name}`")), "{name} is not documented"));
}

#[test]
fn the_alert_rules_pass_their_tests() {
    scene().shell(&format!("promtool test rules {}/deploy/alerts.test.yml", repository().display())).exits(0);
}

#[test]
fn the_command_line_finds_and_steers_a_host_with_no_flags() {
    let scene = scene();
    scene.command("status").exits(2).mentions("--listen");
    let toml = format!(
        "listen = '127.0.0.1:0'\n{WAITING}\n[loops.b]\nplugin = PUPPET\non-give-up = 'stop'\nargs = [\"@1 fatal \\u001b[2J\", 'until-stop']"
    );
    let mut host = scene.loops("", &toml).start();
    host.logs_for("b", "stopped");
    assert_eq!(scene.path(".wasm-iterate/admin.token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let shows = |text: &str| {
        harness::eventually(text, || Some(scene.command("status").exits(0)).filter(|log| log.text.contains(text)))
    };
    shows("waiting").mentions("until 20").mentions("gave-up").mentions(r"\u{1b}[2J");

    scene.command("pause a").exits(0);
    shows("paused");
    scene.command("trigger a").exits(0);
    host.until(|record| record.is("iteration-success") && record["loop"] == "a" && record["iteration"] == 2);
    scene.command("trigger b").exits(1).mentions("resume it");
    scene.command("resume").exits(0);
    shows("iteration 2 for").omits("paused");
    scene.command("reload").exits(0).mentions("nothing has changed");
    scene.command("pause aa").exits(1).mentions("did you mean `a`");
    assert!(
        scene
            .shell("$HOST status --json --watch | head -n 2")
            .exits(0)
            .text
            .lines()
            .all(|line| line.starts_with("[{\"name\":\"a\""))
    );

    host.drain().omits(scene.read(".wasm-iterate/admin.token").trim());
    scene.command("status").exits(2).mentions("--listen");
}

#[test]
fn the_api_needs_the_token_and_refuses_other_origins() {
    let scene = scene();
    let (host, api) = listening(&scene, "", WAITING);
    let described: serde_json::Value = serde_json::from_str(include_str!("../../docs/openapi.json")).unwrap();
    for (path, methods) in described["paths"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/api")) {
        let method = if methods["post"].is_object() { Method::POST } else { Method::GET };
        let url = path.replace("{loop}", "a").replace("{command}", "trigger").replace("{file}", "none.toml");
        let request = || api.request(method.clone(), &url).header("content-type", "application/json").body("{}");
        let admitted = if path.contains("{file}") { 404 } else { 200 };
        let attempts = [
            request(),
            request().bearer_auth("wrong"),
            request().bearer_auth(TOKEN).header("origin", "http://other.test"),
            request().bearer_auth(TOKEN),
        ];
        let responses = attempts.map(|request| request.send().unwrap());
        assert_eq!(
            responses.each_ref().map(|response| response.status().as_u16()),
            [401, 401, 403, admitted],
            "{path}"
        );
        assert!(responses.iter().all(|response| !response.headers().contains_key("access-control-allow-origin")));
    }
    let fields = |value: &serde_json::Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    for (answer, schema) in [(&api.get("/api/loops")[0], "Loop"), (&api.get("/api/host"), "Host")] {
        assert_eq!(fields(answer), fields(&described["components"]["schemas"][schema]["properties"]));
    }
    host.drain().omits(TOKEN);
}

#[test]
fn without_a_token_only_the_open_endpoints_are_served() {
    let scene = scene();
    scene.write("file", "");
    let mut host = scene.loops("--listen 127.0.0.1:0 --data-dir file/data", WAITING).start();
    let api = Api::of(&mut host);
    assert_eq!([api.open("/healthz").0, api.open("/metrics").0, api.post("/api/loops/a/pause")], [200, 200, 404]);
    host.drain().mentions("WASM_ITERATE_ADMIN_TOKEN");
}

#[test]
fn requests_have_size_and_time_limits() {
    let scene = scene();
    let (_host, api) = listening(&scene, "", WAITING);
    assert_eq!(api.request(Method::GET, "/healthz").header("big", "x".repeat(17_000)).send().unwrap().status(), 431);
    let mut slow = TcpStream::connect(&api.address).unwrap();
    slow.set_read_timeout(Some(harness::PATIENCE)).unwrap();
    slow.write_all(b"GET /healthz HT").unwrap();
    slow.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn an_event_stream_tells_of_the_drain_and_ends_cleanly_beside_one_that_is_never_read() {
    let scene = scene();
    let (host, api) = listening(&scene, "", "[loops.a]\nplugin = PUPPET\nwait-time = '1ms'\nargs = ['say hello']");
    let subscribe = || api.request(Method::GET, "/api/events").bearer_auth(TOKEN).send().unwrap();
    let (_unread, mut lines) = (subscribe(), BufReader::new(subscribe()).lines().map(Result::unwrap));
    assert!(lines.any(|line| line.starts_with("data: {") && line.contains("hello")));
    host.signal(Signal::TERM);
    let rest: String = lines.collect();
    assert!(rest.contains("draining") && rest.contains("stopped"));
    host.exits(0);
}

#[test]
fn a_drain_waits_for_a_request_in_flight_until_its_time_ends() {
    let scene = scene();
    // Long names make an answer that no socket buffer can hold.
    let loops: String = (0..2500).map(|index| format!("[loops.{}{index}]\n", "x".repeat(120))).collect();
    for (timeout, status) in [("2m", 0), ("1s", 3)] {
        let (mut host, api) = listening(
            &scene,
            &format!("--graceful-shutdown-timeout {timeout}"),
            &format!("[defaults]\nplugin = EMPTY\nwait-time = '1h'\n{loops}"),
        );
        harness::eventually("ready", || (api.open("/readyz").0 == 200).then_some(()));
        let response = api.request(Method::GET, "/metrics").send().unwrap();
        host.signal(Signal::TERM);
        (0..2500).for_each(|_| drop(host.logs("stopped")));
        if status == 0 {
            assert!(response.text().unwrap().ends_with("dropped_total 0\n"));
        }
        host.exits(status);
    }
}

#[test]
fn a_command_reaches_every_live_host_of_a_data_dir() {
    let scene = scene();
    let new_host = || crate::support::listening(&scene, "", "[loops.a]\nplugin = EMPTY");
    let [(dead, _), (_first, first), (_second, second)] = [new_host(), new_host(), new_host()];
    dead.kill();
    let command = |line| scene.command(line).env("WASM_ITERATE_ADMIN_TOKEN", crate::support::TOKEN).exits(0);
    command("pause a").mentions(&first.address).mentions(&second.address);
    first.until("a", "paused");
    second.until("a", "paused");
    command("status").mentions("for another, give --listen");
}

#[test]
fn each_command_without_a_name_reaches_all_loops() {
    let scene = scene();
    let (mut host, _) = listening(&scene, "", "[defaults]\nplugin = PUPPET\nwait-time = '1h'\n[loops.a]\n[loops.b]");
    let mut both_log = |event| {
        let mut names = [(); 2].map(|()| host.logs(event).text("loop").to_owned());
        names.sort();
        assert_eq!(names, ["a", "b"]);
    };
    both_log("iteration-success");
    for (command, event) in
        [("wake", "iteration-success"), ("trigger", "iteration-success"), ("pause", "paused"), ("resume", "resumed")]
    {
        scene.command(command).env("WASM_ITERATE_ADMIN_TOKEN", TOKEN).exits(0).mentions("a: ").mentions("b: ");
        both_log(event);
    }
}
