//! `run --only`, `--once` and `--for`, and `trigger --wait`.

use harness::{Postgres, Scene};

use crate::fleet::on;
use crate::support::{TOKEN, history, listening, scene};

const LOOPS: &str = "listen = '127.0.0.1:0'
    [defaults]\nplugin = PUPPET\nmax-failures = 2\nwait-time-after-fail = '1ms'\nwait-time = '1h'
    [loops.nightly]\nschedule = '30 2 1 1 *'\ntimezone = 'Asia/Tokyo'\nargs = ['for time', '@1 now']
    [loops.broken]\nschedule = '30 2 1 1 *'\nargs = ['say trying', 'retry no such customer']
    [loops.poller]\nargs = ['say polled {i}']\n";

#[test]
fn once_makes_one_whole_run_and_exits_as_it_does() {
    let scene = scene();
    let once = |flags: &str, status| scene.loops(&format!("--once {flags}"), LOOPS).exits(status);
    let log = once("--only nightly --for 2001-09-09T10:46:40", 0);
    assert_eq!(log.omits("listening").output(), ["time 1000000000000"; 2]);
    assert_eq!(log.all("run-started")[0]["cause"], "manual");
    assert_eq!(once("--only poller", 0).output(), ["polled 1"]);
    assert_eq!(once("--only broken", 1).outcomes(), ["error"; 2]);
    assert_eq!(history(&scene, "nightly")[0]["scheduled_for"], "2001-09-09T01:46:40Z");

    once("", 2).mentions("--only");
    once("--only nigthly", 2).mentions("nightly");
    once("--only nightly --for yesterday", 2).mentions("such as");
}

#[test]
fn only_needs_nothing_of_the_other_loops() {
    let toml = format!("{LOOPS}[loops.other]\nplugin = 'missing.wasm'\npostgres = {{ env = 'NOT_SET' }}");
    scene().loops("--only poller --once", &toml).exits(0);
}

#[test]
fn once_waits_for_the_fleets_limit() {
    let (scene, postgres) = (scene(), Postgres::start());
    let flags = format!("{} --limit 1", on(&postgres.url()));
    let mut holder = scene.puppet(&flags, &["say inside", "until-stop"]).start();
    holder.says("inside");
    let mut once = scene.puppet(&format!("{flags} --once"), &["say inside"]).start();
    once.logs("run-started");
    let drained = holder.drain().all("iteration-success")[0].time();
    assert!(once.exits(0).all("output")[0].time() > drained);
}

#[test]
fn trigger_wait_shows_the_output_and_exits_as_the_run_does() {
    let scene = scene();
    let (mut host, api) = listening(&scene, "", LOOPS);
    let trigger = |scene: &Scene, name: &str, status| {
        let command = scene.command(&format!("trigger {name} --wait --listen {}", api.address));
        command.env("WASM_ITERATE_ADMIN_TOKEN", TOKEN).exits(status)
    };
    api.until("poller", "waiting");
    assert_eq!(trigger(&scene, "nightly", 0).text.matches("time ").count(), 2);
    trigger(&scene, "broken", 1).mentions("trying").mentions("no such customer");
    assert_eq!(trigger(&scene, "poller", 0).text, "polled 2");
    trigger(&scene, "nobody", 1).mentions("nobody");
    host.logs_for("poller", "triggered");
}
