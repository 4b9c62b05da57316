//! Signals, the drain and the exit statuses.

use harness::{Signal, Web, guest};

use crate::support::scene;

#[test]
fn a_signal_ends_a_wait_or_a_backoff_at_once() {
    for (signal, script, event) in
        [(Signal::TERM, "touch", "iteration-success"), (Signal::INT, "retry later", "iteration-failure")]
    {
        let scene = scene();
        let mut host = scene.puppet("--wait-time 1h", &[script]).start();
        host.logs(event);
        host.signal(signal);
        assert_eq!(
            host.exits(0).events().iter().filter(|event| **event != "notice").collect::<Vec<_>>(),
            [&"started", &event, &"draining", &"stopped"]
        );
    }
}

#[test]
fn a_signal_during_the_first_compile_exits_0() {
    let scene = scene();
    let mut host = scene.puppet("--cache-dir cold --log-level debug", &[]).start();
    host.says("compiling");
    assert_eq!(host.drain().events(), ["notice", "draining"]);
}

#[test]
fn a_running_iteration_is_told_and_finishes() {
    let scene = scene();
    let flags = "--min-iteration-time 10m --graceful-shutdown-timeout-seconds 100";
    let mut host = scene.puppet(flags, &["say in", "until-stop", "time-left"]).start();
    host.says("in");
    let log = host.drain();
    assert_eq!(log.outcomes(), ["success"]);
    assert!(log.output()[1].starts_with("Some(9"));
}

#[test]
fn a_failure_during_a_drain_is_no_giving_up() {
    let scene = scene();
    let mut host = scene.puppet("--max-failures 1", &["say inside", "until-stop", "fatal too late"]).start();
    host.says("inside");
    assert_eq!(host.drain().omits("gave-up").outcomes(), ["fatal"]);
}

#[test]
fn a_handler_that_ignores_the_stop_is_cut_off_when_time_ends() {
    for script in ["work 3600000", "sleep 3600000"] {
        let scene = scene();
        let mut host = scene.puppet("--graceful-shutdown-timeout 300ms", &["say inside", script]).start();
        host.says("inside");
        host.signal(Signal::TERM);
        let log = host.exits(3);
        assert_eq!(log.mentions("graceful-shutdown-timeout").outcomes(), ["shutdown"]);
        assert!(log.failure().time() - log.all("draining")[0].time() >= 0.29);
    }
}

#[test]
fn a_second_signal_cuts_off_a_drain_without_limit() {
    let scene = scene();
    let mut host = scene.puppet("--graceful-shutdown-timeout 0 --watchdog 0", &["say inside", "spin"]).start();
    host.says("inside");
    host.signal(Signal::TERM);
    host.logs("draining");
    // Any sooner, and it would be the same request.
    std::thread::sleep(std::time::Duration::from_millis(250));
    host.signal(Signal::INT);
    assert_eq!(host.exits(3).outcomes(), ["shutdown"]);
}

#[test]
fn a_signal_that_is_sent_twice_is_one_request() {
    let scene = scene();
    let mut host = scene.puppet("", &["say inside", "until-stop", "sleep 500"]).start();
    host.says("inside");
    // Two kinds, because the kernel would merge two of one.
    host.signal(Signal::TERM);
    host.signal(Signal::INT);
    assert_eq!(host.exits(0).outcomes(), ["success"]);
}

#[test]
fn a_drain_in_the_middle_of_a_large_download_truncates_nothing() {
    let (scene, web) = (scene(), Web::start());
    let mut host = scene
        .puppet(
            &format!("--allow-http {} --graceful-shutdown-timeout 2m", web.url),
            &[&format!("http.download {}/big/1024", web.url)],
        )
        .start();
    web.hit("/big/1024");
    host.signal(Signal::TERM);
    host.logs("draining");
    web.release();
    assert_eq!(host.exits(0).output(), [(64 << 20).to_string()]);
}

#[test]
fn drains_as_pid_1() {
    let scene = scene();
    let script = format!(
        "exec unshare --user --map-root-user --pid --kill-child $HOST run {} --log-format json --wait-time 1h",
        guest("empty").display()
    );
    let mut host = scene.shell(&script).start();
    host.logs("iteration-success");
    scene.shell(&format!("pkill -TERM -P {}", host.process.id())).exits(0);
    host.exits(0).mentions("draining");
}
