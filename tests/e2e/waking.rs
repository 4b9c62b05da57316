//! `wake-on`, and the `wake` command.

use harness::{Host, Postgres, Scene, Signal, Wire};

use crate::support::{TOKEN, listening, scene};

const LISTENERS: &str = "select count(*) from pg_stat_activity where application_name = 'wasm-iterate wake-on'";

fn on_channels(scene: &Scene, url: &str, loops: &str) -> Host {
    scene.loops("", &format!("[defaults]\nplugin = PUPPET\nwait-time = '1h'\npostgres = '{url}'\n{loops}")).start()
}

#[test]
fn loops_share_a_connection_and_each_hears_its_own_channel() {
    let (scene, postgres) = (scene(), Postgres::start());
    let loops = "[loops.a]\nwake-on = ['postgres:jobs']\n[loops.b]\nwake-on = ['postgres:jobs', 'postgres:B \"; x']";
    let (sql, mut host) = (postgres.connect(), on_channels(&scene, &postgres.url(), loops));
    host.logs_for("b", "started");
    sql.until(LISTENERS, "1");
    for _ in 0..20 {
        sql.run("select pg_notify('B \"; x', '')");
        host.logs_for("b", "iteration-success");
    }
    sql.run("notify jobs");
    host.until(|record| record.is("iteration-success") && record["loop"] == "a" && record["iteration"] != 1);

    let url = postgres.url();
    scene.write_loops(&format!("[loops.a]\nplugin = PUPPET\nwait-time = '1h'\npostgres = '{url}'"));
    host.signal(Signal::HUP);
    sql.until(LISTENERS, "0");
    let log = host.drain();
    assert!(log.all("iteration-success").iter().filter(|record| record["loop"] == "a").count() <= 3);
}

#[test]
fn a_notification_during_an_iteration_or_an_outage_causes_another() {
    let (scene, postgres) = (scene(), Postgres::start());
    let (sql, wire) = (postgres.connect(), Wire::to(postgres.port));
    let script = "args = ['@1 sql.quiet select pg_notify($$jobs$$, null), pg_sleep(0.2)']";
    let loops = format!("[loops.a]\nwake-on = ['postgres:jobs']\n{script}");
    let mut host = on_channels(&scene, &postgres.url_through(&wire), &loops);
    host.until(|record| record.is("iteration-success") && record["iteration"] == 2);
    wire.reset_all();
    host.says("wake-on cannot listen");
    sql.run("notify jobs");
    wire.mend();
    host.logs("iteration-success");
    assert_eq!(host.drain().text.matches("wake-on cannot listen").count(), 1);
}

#[test]
fn behind_a_pooler_it_says_so_and_polls() {
    let (scene, postgres) = (scene(), Postgres::start());
    let bouncer = postgres.bouncer();
    let mut host = on_channels(&scene, &bouncer.url, "[loops.a]\nwake-on = ['postgres:jobs']\nwait-time = '50ms'");
    host.says("behind a pooler");
    host.succeeds_anew("a");
}

#[test]
fn a_storm_merges_in_bounded_memory() {
    let (scene, postgres) = (scene(), Postgres::start());
    let loops = "[loops.a]\nwake-on = ['postgres:jobs']\nargs = ['sleep 20']\n[loops.b]\nwake-on = ['postgres:last']";
    let (sql, mut host) = (postgres.connect(), on_channels(&scene, &postgres.url(), loops));
    host.logs_for("b", "iteration-success");
    let before = host.gauge("VmRSS");
    sql.run("select count(pg_notify('jobs', lpad(n::text, 1000))) from generate_series(1, 100000) as n");
    sql.run("notify last");
    host.logs_for("b", "iteration-success");
    assert!(host.gauge("VmRSS") < before + 20_000);
    assert!(host.drain().outcomes().len() < 2000);
}

#[test]
fn a_change_in_a_folder_wakes_and_reading_it_does_not() {
    let scene = scene();
    scene.puppet("--wake-on dir:inbox", &[]).exits(2).mentions("no folder inbox");
    scene.write("inbox/name", "first");
    let mut host = scene.puppet("--wake-on dir:inbox --dir inbox --wait-time 1h", &["file.read inbox/name"]).start();
    host.says("first");
    for (change, word) in [
        ("printf second > next && mv next inbox/name", "second"),
        ("mv inbox old && mkdir -p new/below && printf third > new/name && ln -s new inbox", "third"),
        // The file changes through a link from outside, where no watch sees it.
        ("ln new/name outside && printf fourth > outside && touch new/below/file", "fourth"),
    ] {
        scene.shell(change).exits(0);
        host.says(word);
    }
    assert!(host.drain().outcomes().len() < 20);
}

#[test]
fn the_command_ends_a_wait_but_no_pause_backoff_or_schedule() {
    let scene = scene();
    let toml = "[defaults]\nplugin = PUPPET\nwait-time = '1h'\n[loops.waits]\n[loops.paused]\n\
                [loops.fails]\nargs = ['retry no']\n[loops.asks]\nargs = ['after 3600000']\n\
                [loops.nightly]\nschedule = '0 0 1 1 *'";
    let (mut host, api) = listening(&scene, "", toml);
    for name in ["waits", "paused", "fails", "asks"] {
        harness::eventually(name, || (api.get(&format!("/api/loops/{name}"))["recent"][0].is_object()).then_some(()));
    }
    assert_eq!(api.post("/api/loops/paused/pause"), 200);
    assert_eq!(
        ["paused", "fails", "asks", "nightly"].map(|name| api.post(&format!("/api/loops/{name}/wake"))),
        [200, 200, 200, 409]
    );
    scene.command("wake waits").env("WASM_ITERATE_ADMIN_TOKEN", TOKEN).exits(0).mentions("woken");
    host.until(|record| record["loop"] == "waits" && record["iteration"] == 2);
    assert!(host.log().records.iter().all(|record| record["iteration"] != 2 || record["loop"] == "waits"));
    assert_eq!(api.post("/api/loops/paused/resume"), 200);
    host.until(|record| record["loop"] == "paused" && record["iteration"] == 2);
}

#[test]
fn settings_that_cannot_wake_are_refused() {
    let scene = scene();
    scene.puppet("--wake-on postgres:jobs", &[]).exits(2).mentions("set postgres");
    scene.puppet("--wake-on dir:. --schedule @daily", &[]).exits(2).mentions("only at its times");
    scene.puppet("--wake-on postgres://u:hunter2@a/b", &[]).exits(2).mentions("postgres:CHANNEL");
}
