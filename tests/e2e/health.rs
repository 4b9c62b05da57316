//! The one account of health, as the API, probes, metrics, `status` and the shipped alerts show it.

use std::fmt::Write;

use harness::{Postgres, Redis, Scene, Signal, eventually, repository};

use crate::support::{Api, TOKEN, listening, scene, version};
use crate::troubles::{TROUBLES, troubled_host};

/// The alerts that fire once a host has shown these metrics for an hour, each with its loop.
fn alerts(scene: &Scene, api: &Api, metrics: &str) -> Vec<String> {
    let now = api.get("/api/host")["now"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second() as f64;
    let mut test = format!(
        "rule_files: [{:?}]\ntests:\n- interval: 1m\n  input_series:\n",
        repository().join("deploy/alerts.yml")
    );
    for (series, value) in
        metrics.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '))
    {
        // The test's clock ends at 3,600.
        let value: f64 = value.parse().unwrap();
        let value = if series.contains("_timestamp_") && value > 0.0 { value - now + 3600.0 } else { value };
        writeln!(test, "  - {{ series: {series:?}, values: '{value}x60' }}").unwrap();
    }
    scene.write(
        "test.yml",
        test + "  promql_expr_test:\n  - { expr: 'ALERTS{alertstate=\"firing\"}', eval_time: 1h, exp_samples: [] }\n",
    );
    let said = scene.shell("promtool test rules test.yml; true").exits(0).text;
    assert!(said.contains("SUCCESS") || said.contains("got: {"), "{said}");
    let label = |sample: &str, name: &str| {
        sample
            .split(&format!("{name}=\""))
            .nth(1)
            .and_then(|rest| rest.split('"').next())
            .unwrap_or_default()
            .to_owned()
    };
    let samples = said.split("{__name__=").skip(1);
    let mut alerts: Vec<_> = samples
        .map(|sample| format!("{} {}", label(sample, "alertname"), label(sample, " loop")).replace("WasmIterate", ""))
        .collect();
    alerts.sort();
    alerts
}

fn status(scene: &Scene) -> harness::Log {
    scene.command("status").env("WASM_ITERATE_ADMIN_TOKEN", TOKEN).exits(0)
}

#[test]
fn each_trouble_shows_everywhere_and_has_its_alert() {
    let (scene, postgres) = (scene(), Postgres::start());
    let (_host, api) = troubled_host(&scene, &postgres);
    eventually("a low limit", || (api.get("/api/loops/greedy")["throttle"]["limit"] == 1).then_some(()));
    eventually("three failures", || (api.get("/api/loops/failing")["failures"].as_u64() >= Some(3)).then_some(()));
    let (metrics, status) = (api.open("/metrics").1, status(&scene));
    for (name, kind) in TROUBLES {
        assert!(
            metrics.contains(&format!("wasm_iterate_loop_condition{{loop=\"{name}\",condition=\"{kind}\"}} 1")),
            "{name}"
        );
        assert!(api.open(&format!("/healthz/{name}")).1.contains(kind), "{name}");
        status.mentions(&format!("\n{name}: {kind}"));
    }
    status
        .mentions("failing: failing since 2040-01-02T02:30:")
        .mentions(api.get("/api/host")["summary"].as_str().unwrap());
    let expected = [
        "LoopDenied nosy",
        "LoopFailing failing",
        "LoopFlapping flaps",
        "LoopGaveUp dead",
        "LoopThrottled greedy",
        "PluginRejected rejected",
        "RolledBack relapsed",
        "RunMissed late",
    ];
    // Counters stand still in these series, so a lane that was scraped while it waited for a slot looks starved.
    let firing = alerts(&scene, &api, &metrics);
    assert_eq!(firing.iter().filter(|alert| !alert.starts_with("LoopStarved")).collect::<Vec<_>>(), expected);
}

#[test]
fn a_loop_that_always_fails_on_defaults_fires_an_alert_and_says_since_when_across_a_restart() {
    let (scene, toml) =
        (scene(), "[loops.a]\nplugin = PUPPET\nargs = ['retry no']\nwait-time = '10ms'\nwait-time-after-fail = 0");
    let (host, api) = listening(&scene, "", toml);
    let since = api.until("a", "gave-up")["failing_since"].clone();
    assert_eq!(alerts(&scene, &api, &api.open("/metrics").1), ["LoopFailing a", "LoopGaveUp a"]);
    host.drain();
    let (mut host, api) = listening(&scene, "", toml);
    host.logs("iteration-failure");
    assert!(since.is_string() && api.get("/api/loops/a")["conditions"][0]["since"] == since);
}

#[test]
fn the_host_says_when_its_fleet_is_away_its_file_is_rejected_or_it_drains() {
    let (scene, mut redis) = (scene(), Redis::start());
    let toml = "lease = '2s'\ngraceful-shutdown-timeout = '1h'\n[defaults]\nplugin = PUPPET\n[loops.limited]\nlimit = 1\n\
                [loops.busy]\nargs = ['sleep 3600000']\nwatchdog = 0";
    let (mut host, api) = listening(&scene, &format!("--redis {}", redis.url()), toml);
    let until = |summary: &str| {
        eventually(summary, || (api.get("/api/host")["summary"] == summary).then(|| api.open("/metrics").1))
    };
    host.logs_for("limited", "iteration-success");
    assert_eq!(alerts(&scene, &api, &until("2 loops · all healthy")), [""; 0]);

    redis.halt();
    let firing = alerts(&scene, &api, &until("Redis cannot be reached · 2 loops · 1 stalled"));
    assert!(
        ["FleetUnreachable ", "LoopStalled limited"].iter().all(|alert| firing.contains(&alert.to_string())),
        "{firing:?}"
    );
    assert_eq!(api.open("/healthz/limited"), (503, "its fleet cannot be reached; stalled\n".into()));
    redis.restart();
    host.succeeds_anew("limited");

    scene.write_loops(&format!("{toml}\nwatchdgo = 1"));
    assert_eq!(api.post("/api/reload"), 422);
    assert_eq!(alerts(&scene, &api, &until("a reload was rejected · 2 loops")), ["ReloadRejected "]);
    status(&scene).mentions("did you mean `watchdog`");
    scene.write_loops(toml);
    assert_eq!(api.post("/api/loops/limited/reload"), 200);
    until("2 loops · all healthy");

    host.signal(Signal::TERM);
    assert_eq!(alerts(&scene, &api, &until("draining · 2 loops · 1 finished")), ["NotRunning "]);
}

#[test]
fn only_a_loops_own_recordings_are_served() {
    let scene = scene();
    let (mut host, api) = listening(
        &scene,
        "",
        "[defaults]\nplugin = PUPPET\nrecord = 'kept'\n[loops.a]\nargs = ['retry no']\n[loops.b]",
    );
    let file = host.logs("iteration-failure").text("recording").rsplit('/').next().unwrap().to_owned();
    let get = |path: String| {
        api.request(reqwest::Method::GET, &format!("/api/recordings/{path}")).bearer_auth(TOKEN).send().unwrap()
    };
    assert_eq!(get(format!("a/{file}")).text().unwrap(), scene.read(&format!("kept/{file}")));
    assert_eq!([format!("b/{file}"), "a/..%2Floops.toml".into()].map(|path| get(path).status().as_u16()), [404; 2]);
    assert_eq!(api.open(&format!("/api/recordings/a/{file}")).0, 401);
}

#[test]
fn a_rollback_shows_until_the_deploy_is_reverted_also_across_restarts() {
    let (scene, toml) = (scene(), "[loops.a]\nplugin = 'a.wasm'\nwait-time = '10ms'\nmax-failures = 1");
    let is_rolled_back = |api: &Api| api.open("/healthz/a").1.contains("rolled-back");
    let start = || {
        let (mut host, api) = listening(&scene, "", toml);
        host.logs("iteration-success");
        (host, api)
    };
    scene.write("a.wasm", version("v1", ""));
    let (mut host, api) = start();
    scene.write("a.wasm", version("v2", "unreachable"));
    api.post("/api/reload");
    host.logs("rolled-back");
    eventually("the condition", || is_rolled_back(&api).then_some(()));
    host.drain();

    let (host, api) = start();
    assert!(is_rolled_back(&api));
    scene.write("a.wasm", version("v1", ""));
    api.post("/api/reload");
    assert!(!is_rolled_back(&api));
    host.drain();
    let (_host, api) = start();
    assert!(!is_rolled_back(&api));
}

#[test]
fn a_standby_does_not_answer_for_its_old_failures() {
    let (scene, redis) = (scene(), Redis::start());
    let host = |name: &str, script: &str| {
        let toml = format!(
            "lease = '2s'\n[loops.a]\nplugin = PUPPET\nsingleton = true\nmax-failures = 0\nargs = ['{script}']"
        );
        listening(&scene, &format!("--redis {} --data-dir {name}", redis.url()), &toml)
    };
    let (mut first, api) = host("first", "retry no");
    first.logs("iteration-failure");
    eventually("the failure", || (api.open("/healthz/a").0 == 503).then_some(()));
    first.signal(Signal::STOP);
    let (mut second, _) = host("second", "say well");
    second.logs("iteration-success");
    first.signal(Signal::CONT);
    api.until("a", "standing-by");
    // An exchange that the freeze caught has timed out, so the host may be replacing its connection.
    let host = eventually("Redis", || Some(api.get("/api/host")).filter(|host| host["fleet_reachable"] == true));
    assert_eq!(host["summary"], "1 loop · all healthy");
}

#[test]
fn a_loop_that_gave_up_says_what_its_next_try_waits_for() {
    let scene = scene();
    let toml = "[loops.a]\nplugin = PUPPET\nargs = ['@1 retry no', 'sleep 3600000']\nmax-failures = 1\nwait-time = 0\n\
                wait-time-after-fail = 0";
    let (mut host, api) = listening(&scene, "", toml);
    host.logs("gave-up");
    api.post("/api/loops/a/trigger");
    let detail = || api.get("/api/loops/a")["detail"].as_str().unwrap().to_owned();
    eventually("the sleep", || detail().ends_with("for a sleep of 1h").then_some(()));
    assert!(detail().contains("it goes on trying: iteration 2"));
}
