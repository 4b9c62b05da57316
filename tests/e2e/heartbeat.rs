//! The dead man's switch.

use harness::Web;

use crate::support::scene;

fn targets(web: &Web) -> Vec<String> {
    web.requests().into_iter().map(|hit| hit.target).collect()
}

#[test]
fn successes_are_coalesced_and_the_last_is_flushed() {
    let (scene, web) = (scene(), Web::start());
    scene.write("flags/keep", "");
    let host = scene
        .puppet(
            &format!("--heartbeat-url {}/hunter2 --heartbeat-interval 1h --max-iterations 50 --dir flags", web.url),
            &["@2 file.await flags/go"],
        )
        .start();
    web.hit("/hunter2");
    scene.write("flags/go", "");
    host.exits(0).omits("hunter2");
    assert_eq!(targets(&web), ["/hunter2"]);
}

#[test]
fn a_success_inside_the_interval_is_sent_when_it_ends() {
    let (scene, web) = (scene(), Web::start());
    scene.write("flags/keep", "");
    let _host = scene
        .puppet(
            &format!("--heartbeat-url {}/ok --heartbeat-interval 2s --wait-time 1h --dir flags", web.url),
            &["@1 now", "file.await flags/go"],
        )
        .start();
    let first = web.hit("/ok");
    scene.write("flags/go", "");
    assert!((web.hit("/ok").at - first.at).as_secs() >= 1);
}

#[test]
fn a_failing_loop_sends_only_the_fail_ping() {
    let web = Web::start();
    scene().puppet(&format!("--heartbeat-url {0}/ok --heartbeat-fail-url {0}/fail", web.url), &["retry no"]).exits(1);
    assert_eq!(targets(&web), ["/fail"]);
}

#[test]
fn a_ping_is_retried_and_its_failure_is_logged_without_the_url() {
    let (scene, web) = (scene(), Web::start());
    web.answer("/hunter2", 503, &[], "");
    web.answer("/hunter2", 404, &[], "");
    let mut host = scene.puppet(&format!("--heartbeat-url {}/hunter2 --wait-time 1h", web.url), &[]).start();
    host.says("could not ping heartbeat-url");
    host.drain().mentions("404").omits("hunter2");
    assert_eq!(targets(&web).len(), 2);
}

#[test]
fn a_monitor_that_hangs_holds_up_neither_the_loop_nor_the_exit() {
    let web = Web::start();
    let log = scene()
        .puppet(&format!("--heartbeat-url {}/silent --heartbeat-interval 0 --max-iterations 200", web.url), &[])
        .exits(0);
    assert_eq!((log.outcomes().len(), targets(&web).len()), (200, 1));
}

#[test]
fn giving_up_overtakes_a_success_that_is_still_being_sent() {
    let (scene, web) = (scene(), Web::start());
    scene.write("flags/keep", "");
    let flags = format!("--heartbeat-url {0}/silent --heartbeat-fail-url {0}/fail --dir flags", web.url);
    let host = scene.puppet(&flags, &["@1 now", "file.await flags/go", "fatal no"]).start();
    web.hit("/silent");
    scene.write("flags/go", "");
    host.exits(1);
    assert_eq!(targets(&web), ["/fail"]);
}

#[test]
fn a_redirect_to_another_page_is_a_failure_and_leaks_nothing() {
    let (scene, web) = (scene(), Web::start());
    web.answer("/secret", 301, &[("location", "/secret/")], "");
    web.answer("/secret/", 302, &[("location", "/login")], "");
    let mut host =
        scene.puppet(&format!("--heartbeat-url http://127.0.0.1:{}/secret --wait-time 1h", web.port), &[]).start();
    host.says("could not ping heartbeat-url: it answered 302");
    host.drain().omits("secret");
    let requests = web.requests();
    assert!(requests.len() == 2 && requests.iter().all(|hit| !hit.headers.contains_key("referer")));
}
