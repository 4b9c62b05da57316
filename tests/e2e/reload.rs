//! Hot reload and rollback.

use std::fs;
use std::io::Write;

use harness::{Authority, Host, Scene, Signal, Web, guest};

use crate::support::{listening, scene, version};

fn running_v1(scene: &Scene, flags: &str) -> Host {
    scene.write("p.wasm", version("v1", ""));
    let mut host = scene.run("p.wasm", &format!("--wait-time 20ms {flags}")).start();
    host.says("v1");
    host
}

#[test]
fn watch_sees_every_way_of_replacing_a_file_and_loads_each_version_once() {
    let scene = scene();
    let (mut host, path) = (running_v1(&scene, "--watch"), scene.path("p.wasm"));
    scene.write("p.wasm", version("v2", ""));
    host.says("v2");

    fs::remove_file(&path).unwrap();
    host.logs("reload-rejected");
    fs::write(&path, version("v3", "")).unwrap();
    host.says("v3");

    let (bytes, modified) = (version("v4", ""), path.metadata().unwrap().modified().unwrap());
    let mut file = fs::File::create(&path).unwrap();
    file.write_all(&bytes[..40]).unwrap();
    host.logs("reload-rejected");
    host.says("v3");
    file.write_all(&bytes[40..]).unwrap();
    file.set_modified(modified).unwrap();
    host.says("v4");

    // Kubernetes swaps a link to a folder.
    scene.write("a/p.wasm", version("v5", ""));
    scene.write("b/p.wasm", version("v6", ""));
    scene.shell("ln -s a data && ln -s data/p.wasm link && mv link p.wasm").exits(0);
    host.says("v5");
    scene.shell("ln -s b link && mv -T link data && touch b/p.wasm").exits(0);
    host.says("v6");

    let log = host.drain();
    let numbers: Vec<_> =
        log.all("iteration-success").iter().map(|record| record.number("iteration") as usize).collect();
    assert_eq!((log.all("reloaded").len(), numbers), (5, (1..=log.outcomes().len()).collect()));
}

#[test]
fn a_running_iteration_finishes_on_the_old_code_and_state_carries_over() {
    let scene = scene();
    scene.write("flags/keep", "");
    let mut bytes = fs::read(guest("puppet")).unwrap();
    scene.write("p.wasm", &bytes);
    let mut host = scene
        .run("p.wasm", "--dir flags --max-iterations 3")
        .args(&["--", "@2 say inside", "@2 file.await flags/go", "calls", "state.bump n", "state.get n"])
        .start();
    host.says("inside");
    bytes.extend(b"\0\x02\x01x");
    scene.write("p.wasm", &bytes);
    host.signal(Signal::HUP);
    host.logs("reloaded");
    scene.write("flags/go", "");
    assert_eq!(host.exits(0).output(), ["1", "1", "inside", "2", "2", "1", "3"]);
}

#[test]
fn a_version_that_traps_is_rolled_back_and_retried_only_when_an_operator_asks() {
    let scene = scene();
    let mut host = running_v1(&scene, "--watch");
    scene.write("p.wasm", version("v2", "unreachable"));
    let digest = host.logs("rolled-back")["digest"].clone();
    scene.write("p.wasm", version("v2", "unreachable"));
    (0..50).for_each(|_| drop(host.says("v1")));
    assert_eq!(host.log().all("iteration-failure").len(), 3);
    host.signal(Signal::HUP);
    host.logs("rolled-back");
    assert_eq!(host.drain().all("started")[0]["digest"], digest);
}

#[test]
fn a_version_that_would_give_up_is_rolled_back_on_every_lane_unless_rollback_is_off() {
    for (flags, event) in [("--concurrency 8", "rolled-back"), ("--rollback=false", "gave-up")] {
        let scene = scene();
        let mut host = running_v1(&scene, &format!("--max-failures 1 {flags}"));
        scene.write("p.wasm", version("v2", "(call $exit (i32.const 1))"));
        host.signal(Signal::HUP);
        host.logs(event);
        if event == "rolled-back" {
            (0..40).for_each(|_| drop(host.says("v1")));
            assert_eq!(host.drain().all("rolled-back").len(), 1);
        }
    }
}

#[test]
fn three_successes_make_a_version_the_one_to_go_back_to() {
    let scene = scene();
    let mut host = running_v1(&scene, "--max-failures 4");
    scene.write("p.wasm", version("v2", ""));
    host.signal(Signal::HUP);
    (0..4).for_each(|_| drop(host.says("v2")));
    scene.write("p.wasm", version("v3", "unreachable"));
    host.signal(Signal::HUP);
    host.logs("rolled-back");
    assert_eq!(host.logs("output")["message"], "v2");
}

#[test]
fn loops_are_added_removed_and_changed_and_the_rest_are_left_alone() {
    let scene = scene();
    let common = "[defaults]\nplugin = PUPPET\nwait-time = '20ms'\n[loops.same]\nargs = ['calls']\n";
    let (mut host, api) = listening(
        &scene,
        "--watch",
        &format!("{common}[loops.gone]\nargs = ['until-stop']\n[loops.slow]\nwait-time = '1h'\n[loops.wider]"),
    );
    api.until("gone", "running");
    api.until("slow", "waiting");
    scene.write_loops(&format!(
        "{common}[loops.new]\n[loops.slow]\nwait-time = '2h'\n[loops.wider]\nconcurrency = 3\nlimit = 2"
    ));
    host.logs_for("gone", "stopped");
    host.until(|record| record["loop"] == "wider" && record["lane"] == 2);
    host.logs_for("new", "iteration-success");

    scene.write_loops(&format!("{common}[loops.typo]\nwait-tim = 1"));
    assert!(host.logs("reload-rejected").text("message").contains("loops.toml:7"));
    scene.write("bad.wasm", "no");
    scene.write_loops(&format!("{common}[loops.bad]\nplugin = 'bad.wasm'"));
    host.logs("reload-rejected");
    assert_eq!(api.get("/api/loops").as_array().unwrap().len(), 4);

    let log = host.drain();
    let of = |name: &str, event| log.all(event).into_iter().filter(|record| record["loop"] == name).collect::<Vec<_>>();
    assert!(
        of("same", "reloaded").is_empty()
            && of("same", "output").iter().all(|line| line.text("message").parse() == Ok(line.number("iteration")))
    );
    assert_eq!(
        [of("slow", "reloaded").len(), of("slow", "iteration-success").len(), of("gone", "iteration-success").len()],
        [1, 1, 1]
    );
    log.omits("iteration-failure");
}

#[test]
fn hundreds_of_reloads_leave_memory_and_open_files_level() {
    let scene = scene();
    let mut host = running_v1(&scene, "--wait-time 1ms");
    let mut reload = |times: usize| {
        for name in ["v2", "v3"].into_iter().cycle().take(times) {
            scene.write("p.wasm", version(name, ""));
            host.signal(Signal::HUP);
            host.says(name);
        }
        (host.gauge("VmRSS"), host.open_files(), host.gauge("Threads"))
    };
    let (before, after) = (reload(50), reload(500));
    assert!(
        after.0 < before.0 + 4096 && after.1 <= before.1 + 2 && after.2 <= before.2 + 4,
        "{before:?} became {after:?}"
    );
}

#[test]
fn a_plugin_that_changed_beside_a_broken_file_loads_once_that_is_mended() {
    let (scene, toml) = (scene(), "[loops.a]\nplugin = 'p.wasm'\nwait-time = '20ms'\n");
    scene.write("p.wasm", version("v1", ""));
    let mut host = scene.loops("--watch", toml).start();
    host.says("v1");
    scene.write_loops("[oops");
    host.logs("reload-rejected");
    scene.write("p.wasm", version("v2", ""));
    host.logs("reload-rejected");
    scene.write_loops(toml);
    host.says("v2");

    scene.write("p.wasm", version("v3", "unreachable"));
    host.logs("rolled-back");
    scene.write_loops(&format!("{toml}fuel = 1000000"));
    assert!(host.logs("reload-rejected").text("message").contains("was rolled back"));
}

#[test]
fn a_reload_cannot_put_state_inside_a_running_loops_folder() {
    let (scene, toml) = (scene(), "[loops.a]\nplugin = EMPTY\ndir = ['.::/all::rw']\n");
    let mut host = scene.loops("", toml).start();
    host.logs("started");
    scene.write_loops(&format!("{toml}[loops.b]\nplugin = PUPPET\nargs = ['state.bump n']"));
    host.signal(Signal::HUP);
    assert!(host.logs("reload-rejected").text("message").contains("overlaps data-dir"));
}

#[test]
fn a_limit_that_a_reload_brings_counts_what_is_already_running() {
    let (scene, toml) = (
        scene(),
        "[loops.a]\nplugin = PUPPET\nwait-time = 0\ndir = ['flags']\nargs = ['@1 say inside', '@1 file.await flags/go']\n",
    );
    scene.write("flags/keep", "");
    let (mut host, api) = listening(&scene, "", toml);
    host.says("inside");
    scene.write_loops(&format!("{toml}concurrency = 2\nlimit = 1"));
    assert_eq!(api.post("/api/reload"), 200);
    harness::eventually("the new lane waits", || (api.get("/api/loops/a")["deferred"] == 1).then_some(()));
    scene.write("flags/go", "");
    assert_eq!(host.logs("iteration-success")["iteration"], 1);
}

#[test]
fn a_removed_loop_comes_back_after_its_last_iteration_without_holding_up_reloads() {
    let (scene, toml) =
        (scene(), "[loops.a]\nplugin = PUPPET\ndir = ['flags']\nargs = ['say inside', 'file.await flags/go']\n");
    scene.write("flags/keep", "");
    let (mut host, api) = listening(&scene, "", toml);
    host.says("inside");
    for toml in ["[loops.b]\nplugin = EMPTY", toml, toml] {
        scene.write_loops(toml);
        assert_eq!(api.post("/api/reload"), 200);
    }
    scene.write("flags/go", "");
    host.logs_for("a", "stopped");
    host.logs_for("a", "started");
}

#[test]
fn a_hotfix_has_a_clean_record_and_code_that_never_passed_is_not_gone_back_to() {
    let (scene, fails) = (scene(), "(call $exit (i32.const 1))");
    let (toml, slow) =
        ("[loops.a]\nplugin = 'p.wasm'\nmax-failures = 3\non-give-up = 'exit'\n", "wait-time-after-fail = '1h'");
    scene.write("p.wasm", version("v1", fails));
    let (mut host, api) = listening(&scene, "", &format!("{toml}{slow}"));
    let fail_once_more = |host: &mut Host| {
        assert_eq!(api.post("/api/loops/a/trigger"), 200);
        host.logs("iteration-failure");
    };
    host.logs("iteration-failure");
    fail_once_more(&mut host);

    scene.write("p.wasm", version("v2", fails));
    assert_eq!(api.post("/api/reload"), 200);
    fail_once_more(&mut host);
    fail_once_more(&mut host);
    assert_eq!(api.until("a", "waiting")["consecutive_failures"], 2);
    drop(api.request(reqwest::Method::POST, "/api/loops/a/trigger").bearer_auth(crate::support::TOKEN).send());
    assert_eq!(host.exits(1).omits("rolled-back").output(), ["v1", "v1", "v2", "v2", "v2"]);
}

#[test]
fn the_failures_of_a_lane_that_is_taken_away_go_with_it() {
    let (scene, toml) = (scene(), "[loops.a]\nplugin = PUPPET\nwait-time = '1h'\nargs = ['@2 retry no']\n");
    let (mut host, api) = listening(&scene, "", &format!("{toml}concurrency = 2"));
    assert_eq!(host.logs("iteration-failure")["lane"], 1);
    assert_eq!(api.get("/api/loops/a")["consecutive_failures"], 1);
    scene.write_loops(toml);
    assert_eq!(api.post("/api/reload"), 200);
    assert_eq!(api.get("/api/loops/a")["consecutive_failures"], 0);
}

#[test]
fn a_reload_reads_a_replaced_ca_file_and_follows_a_moved_link() {
    let (scene, authority) = (scene(), Authority::default());
    let web = Web::start_tls(&authority);
    scene.write("ca.pem", fs::read(authority.ca_file()).unwrap());
    scene.write("blue/name", "blue");
    scene.write("green/name", "green");
    scene.shell("ln -s blue live").exits(0);
    let flags = format!("--allow-http {} --ca-file ca.pem --dir live --wait-time 20ms", web.url);
    let mut host = scene.puppet(&flags, &["file.read live/name", &format!("try http.get {}/", web.url)]).start();
    host.says("200 hello");
    scene.write("ca.pem", fs::read(Authority::default().ca_file()).unwrap());
    host.signal(Signal::HUP);
    host.says("TlsCertificateError");
    scene.shell("ln -s green link && mv -T link live").exits(0);
    host.signal(Signal::HUP);
    host.says("green");
}

#[test]
fn a_new_versions_metrics_take_the_place_of_the_old_ones() {
    let toml =
        |name| format!("[loops.a]\nplugin = PUPPET\nwait-time = 0\nargs = ['count kept x', 'count {name} {{i}}']");
    let scene = scene();
    let (mut host, api) = listening(&scene, "--log-level info", &toml("old"));
    host.says("dropped the metric \"old_total\"");
    scene.write_loops(&toml("new"));
    assert_eq!(api.post("/api/reload"), 200);
    host.says("dropped the metric \"new_total\"");
    let metrics = api.open("/metrics").1;
    assert_eq!(["plugin_old_total{", "plugin_new_total{"].map(|name| metrics.matches(name).count()), [0, 499]);
    let kept =
        metrics.lines().find_map(|line| line.strip_prefix("wasm_iterate_plugin_kept_total{loop=\"a\",kind=\"x\"} "));
    assert!(kept.unwrap().parse::<f64>().unwrap() >= 2.0 * 998.0, "a counter that both have goes on");
}

#[test]
fn a_paused_lane_does_not_keep_a_socket_that_a_reload_revokes() {
    let (scene, web) = (scene(), Web::start());
    let toml = format!("[loops.a]\nplugin = PUPPET\nwait-time = '1h'\nargs = ['tcp.keep 127.0.0.1:{}']\n", web.port);
    let (mut host, api) = listening(&scene, "", &format!("{toml}allow-tcp = ['127.0.0.1:{}']", web.port));
    host.logs("iteration-success");
    assert_eq!(api.post("/api/loops/a/pause"), 200);
    scene.write_loops(&toml);
    assert_eq!(api.post("/api/reload"), 200);
    web.hit("closed");
}
