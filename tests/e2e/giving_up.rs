//! `on-give-up = "restart"`, and where it is the default.

use harness::{Web, guest};

use crate::support::{listening, scene};

const QUICK: &str = "[defaults]\nplugin = PUPPET\nwait-time = '10ms'\nwait-time-after-fail = 0\nmax-failures = 2\n";

#[test]
fn a_loop_in_a_file_says_once_that_it_gave_up_and_goes_on_until_it_works() {
    let (scene, web) = (scene(), Web::start());
    scene.write("flags/keep", "");
    let toml = format!(
        "{QUICK}[loops.good]\n[loops.bad]\ndir = ['flags']\nargs = ['calls', 'file.read flags/go']\nheartbeat-fail-url = '{}/fail'",
        web.url
    );
    let (mut host, api) = listening(&scene, "", &toml);
    for _outage in 0..2 {
        host.logs_for("bad", "gave-up");
        web.hit("/fail");
        let calls = [(); 10].map(|()| host.logs_for("bad", "output").text("message").to_owned());
        assert_eq!(calls, ["1"; 10], "each attempt has a new instance");
        assert_eq!(api.until("bad", "gave-up")["retrying"], true);
        assert_eq!([api.open("/healthz/bad").0, api.open("/healthz/good").0, api.open("/readyz").0], [503, 200, 200]);
        assert!(api.open("/metrics").1.contains("wasm_iterate_gave_up{loop=\"bad\"} 1"));
        assert_eq!(api.post("/api/loops/bad/trigger"), 200);

        scene.write("flags/go", "");
        host.logs_for("bad", "iteration-success");
        assert_eq!(api.open("/healthz/bad").0, 200);
        std::fs::remove_file(scene.path("flags/go")).unwrap();
    }
    host.logs_for("bad", "gave-up");
    let log = host.drain();
    assert_eq!((log.all("gave-up").len(), log.all("started").len(), web.requests().len()), (3, 2, 1));
}

#[test]
fn after_a_fatal_failure_a_loop_without_a_schedule_stays_down() {
    let scene = scene();
    let (mut host, api) = listening(&scene, "", &format!("{QUICK}[loops.good]\n[loops.bad]\nargs = ['@1 fatal no']"));
    host.logs_for("bad", "stopped");
    assert_eq!(api.until("bad", "gave-up")["retrying"], false);
    assert_eq!([api.post("/api/loops/bad/trigger"), api.post("/api/loops/bad/resume")], [409, 200]);
    host.logs_for("bad", "iteration-success");
    host.drain();
}

#[test]
fn a_scheduled_loop_gives_up_on_each_run_and_comes_back_at_its_next_time() {
    let script = ["--schedule", "* * * * * *", "--", "@1 fatal no", "@2 retry no", "@3 retry no", "done"];
    let log = scene().run(guest("puppet"), "--max-failures 2").args(&script).exits(0);
    assert_eq!((log.outcomes(), log.all("gave-up").len()), (vec!["fatal", "error", "error", "success"], 2));
    let ends = [log.all("iteration-failure"), log.all("iteration-success")].concat();
    let seconds: Vec<_> = ends.iter().map(|record| record.time() as u64).collect();
    assert!(seconds[0] < seconds[1] && seconds[2] < seconds[3], "{seconds:?}");
}
