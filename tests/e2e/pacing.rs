//! Results, waits, failure limits and lanes.

use crate::support::{gaps, on_virtual_time, scene};

#[test]
fn a_loop_logs_its_life_in_order() {
    let log = scene().puppet("--max-iterations 2 --log-level debug --name job", &["context"]).exits(0);
    let events: Vec<_> = log.events().into_iter().filter(|event| *event != "notice").collect();
    let iteration = ["iteration-start", "output", "iteration-success"];
    assert_eq!(events, [&["started"][..], &iteration, &iteration, &["stopped"]].concat());
    assert_eq!(log.output(), ["1 0 0", "2 0 0"]);
    let (started, success) = (log.all("started")[0], log.all("iteration-success")[1]);
    assert_eq!((started.text("digest").len(), started.number("watchdog_ms")), (71, 60_000.0));
    assert_eq!((success.text("loop"), success.text("level"), success.number("iteration")), ("job", "info", 2.0));
    assert!(success["duration_ms"].is_f64() && success.text("ts").len() == "2027-01-02T03:04:05.678901Z".len());
}

#[test]
fn now_after_and_done_replace_the_wait() {
    let expect = "outcomes = ['now', 'after', 'done']\nstarts = ['0s', '0s', '150ms']";
    on_virtual_time("wait-time = '1h'", &["@1 now", "@2 after 150", "@3 done"], expect);
}

#[test]
fn the_last_iteration_ends_every_lanes_wait() {
    let log = scene().puppet("--wait-time 1h --concurrency 3 --max-iterations 4", &["@2 now"]).exits(0);
    assert_eq!(log.outcomes().len(), 4);
}

#[test]
fn gives_up_after_failures_in_a_row_and_backs_off_between_them() {
    let log = scene()
        .puppet("--max-failures 3 --wait-time-after-fail 50ms", &["context", "@2 now", "retry no luck"])
        .exits(1);
    assert_eq!(log.output(), ["1 0 0", "2 0 1", "3 0 0", "4 0 1", "5 0 2"]);
    assert!(log.events().ends_with(&["iteration-failure", "gave-up", "stopped"]));
    assert!(log.all("gave-up")[0].text("message").contains("max-failures"));
    let waits = gaps(&log.all("iteration-failure"));
    assert!(waits[1] >= 0.049 && waits[2] >= 0.099, "{waits:?}");
}

#[test]
fn fatal_gives_up_at_once_and_stops_the_other_lanes() {
    let log = scene().puppet("--concurrency 2 --max-failures 0", &["@2 fatal no key", "until-stop"]).exits(1);
    assert_eq!((log.outcomes(), log.failure().text("message")), (vec!["fatal", "success"], "no key"));
}

#[test]
fn a_handler_can_lengthen_the_wait_after_its_failure() {
    let expect = "outcomes = ['error', 'error']\nstarts = ['0s', '1h']\ngave-up = false";
    on_virtual_time("", &["retry-after 3600000", "retry busy"], expect);
}

#[test]
fn a_success_that_is_too_fast_fails_unless_it_is_done() {
    let log = scene().puppet("--min-iteration-time 1m", &["@2 done"]).exits(0);
    assert_eq!(log.mentions("min-iteration-time").outcomes(), ["too-fast", "success"]);
}

#[test]
fn lanes_share_the_numbering_and_have_instances_of_their_own() {
    let log = scene().puppet("--concurrency 4", &["calls", "done"]).exits(0);
    assert_eq!(log.output(), ["1"; 4]);
    for (field, first) in [("iteration", 1), ("lane", 0)] {
        let mut seen: Vec<_> = log.all("iteration-success").iter().map(|record| record.number(field) as u32).collect();
        seen.sort_unstable();
        assert_eq!(seen, [0, 1, 2, 3].map(|number| number + first));
    }
}

#[test]
fn an_instance_outlives_a_success_or_a_retry_unless_fresh() {
    let script = ["calls", "@2 retry again", "@3 panic oops"];
    assert_eq!(
        scene()
            .puppet("--max-iterations 4", &script)
            .exits(0)
            .output()
            .iter()
            .filter(|line| line.len() == 1)
            .collect::<Vec<_>>(),
        [&"1", &"2", &"3", &"1"]
    );
    assert_eq!(scene().puppet("--max-iterations 2 --instance fresh", &script[..1]).exits(0).output(), ["1", "1"]);
}

#[test]
fn time_left_follows_the_deadline() {
    let left = |flags| scene().puppet(flags, &["time-left", "done"]).exits(0).output()[0].to_owned();
    assert!(left("--max-iteration-time 1000s").starts_with("Some(99"));
    assert_eq!(left("--max-iteration-time 0"), "None");
}
