//! The library, as a Rust service embeds it.

use std::assert_matches;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Notify, mpsc};
use wasm_iterate::{
    Ending, Error, EventKind, Events, Failure, Host, HostSettings, Loop, LoopSettings, LoopState, Next, OnGiveUp,
    Reason, Size,
};

const MOMENT: Duration = Duration::from_millis(50);

fn host() -> Host {
    Host::new(HostSettings::default().cache_dir(harness::repository().join("target/test-cache"))).unwrap()
}

fn quick() -> LoopSettings {
    LoopSettings::new("test").wait_time(Duration::ZERO).wait_time_after_fail(Duration::ZERO)
}

/// Runs a loop to its end, and gives each iteration's failure.
async fn failures(new_loop: Loop) -> Vec<Option<Reason>> {
    let (mut events, mut failures) = (new_loop.subscribe(), Vec::new());
    drop(new_loop.start());
    while let Some(event) = events.next().await {
        match event.kind {
            EventKind::IterationSuccess { .. } => failures.push(None),
            EventKind::IterationFailure { failure, .. } => failures.push(Some(failure.reason)),
            _ => {}
        }
    }
    failures
}

async fn next_limit(events: &mut Events) -> (u32, &'static str) {
    loop {
        match events.next().await.unwrap().kind {
            EventKind::Throttled { to, strategy, .. } => return (to, strategy),
            EventKind::Recovered { to, .. } => return (to, "recover"),
            _ => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_native_handler_fails_in_every_way_and_carries_on() {
    let settings = quick().watchdog(4 * MOMENT);
    let new_loop = host().native(settings, |iteration| async move {
        match iteration.number() {
            1 => std::future::pending().await,
            2 => {
                // Time passes with no yield, as it does for a handler that blocks its thread.
                tokio::time::advance(5 * MOMENT).now_or_never();
                iteration.touch_watchdog();
            }
            3 => panic!("on purpose"),
            4 => _ = "x".parse::<u8>()?,
            _ => {}
        }
        Ok(Next::Done)
    });
    let expected = [Reason::Watchdog, Reason::Watchdog, Reason::Trap, Reason::Error].map(Some);
    assert_eq!(failures(new_loop.unwrap()).await, [&expected[..], &[None]].concat());
}

#[tokio::test]
async fn a_plugin_runs_and_is_stopped_on_a_single_thread() {
    let settings = quick().max_failures(0).watchdog(2 * MOMENT).args(vec!["@1 spin".into(), "done".into()]);
    let failures = failures(host().plugin(harness::guest("puppet"), settings).await.unwrap()).await;
    assert_matches!(failures[..], [Some(Reason::Watchdog), .., None]);
}

#[tokio::test]
async fn stop_waits_for_the_running_iteration_and_stop_within_does_not() {
    let (entered, leave) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let gates = (entered.clone(), leave.clone());
    let handler = move |_| {
        let (entered, leave) = gates.clone();
        async move {
            entered.notify_one();
            leave.notified().await;
            Ok(Next::Now)
        }
    };
    let running = host().native(quick(), handler.clone()).unwrap().start();
    entered.notified().await;
    assert!(tokio::time::timeout(MOMENT, running.stop()).await.is_err());
    leave.notify_one();
    assert_eq!(running.ended().await, Ending::Stopped);

    let running = host().native(quick(), handler).unwrap().start();
    entered.notified().await;
    assert_eq!(running.stop_within(MOMENT).await, Ending::CutOff);
}

#[tokio::test]
async fn a_loop_that_gave_up_can_be_resumed() {
    let handler = |iteration: wasm_iterate::Iteration| async move {
        if iteration.number() == 1 { Err(Failure::fatal("no")) } else { Ok(Next::Done) }
    };
    let running = host().native(quick(), handler).unwrap().start();
    assert_matches!(running.ended().await, Ending::GaveUp(why) if why.ends_with("no"));
    running.resume();
    assert_eq!(running.ended().await, Ending::Finished);
}

#[tokio::test]
async fn lanes_get_slots_in_order_of_arrival() {
    let (sender, mut lanes) = mpsc::unbounded_channel();
    let settings = quick().concurrency(4).limit(NonZeroU32::MIN).max_iterations(12);
    let new_loop = host().native(settings, move |iteration| {
        sender.send(iteration.lane()).unwrap();
        async { Ok((tokio::time::sleep(MOMENT / 10).await, Next::Now).1) }
    });
    assert_eq!(failures(new_loop.unwrap()).await.len(), 12);
    assert_eq!(std::iter::from_fn(|| lanes.try_recv().ok()).collect::<Vec<_>>(), [0, 1, 2, 3].repeat(3));
}

#[tokio::test(start_paused = true)]
async fn a_native_handler_feeds_both_indicators() {
    let settings = quick().concurrency(10).db_time_budget(Duration::from_secs(1)).db_connection_budget(5);
    let new_loop = host()
        .native(settings.max_iteration_time(Duration::ZERO).watchdog(Duration::ZERO), |_| std::future::pending())
        .unwrap();
    let (mut events, running) = (new_loop.subscribe(), new_loop.start());
    for (seconds, connections, expected) in [(2, 5, (8, "soft")), (2, 6, (4, "hard")), (1, 5, (5, "recover"))] {
        running.database().add_time(Duration::from_secs(seconds));
        running.database().sample_connections(connections);
        assert_eq!(next_limit(&mut events).await, expected);
    }
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() {
    let error = host().native(quick().concurrency(0), |_| async { Ok(Next::Done) }).err().unwrap();
    assert!(error.to_string().starts_with("concurrency"));
}

#[tokio::test]
async fn a_resume_while_other_lanes_are_finishing_is_not_lost() {
    let (sender, mut stopping) = mpsc::unbounded_channel();
    let leave = Arc::new(Notify::new());
    let gate = leave.clone();
    let new_loop = host().native(quick().concurrency(2), move |iteration| {
        let (sender, gate) = (sender.clone(), gate.clone());
        async move {
            sender.send(iteration.number()).unwrap();
            match iteration.number() {
                1 => gate.notified().await,
                2 => return Err(Failure::fatal("no")),
                _ => {}
            }
            Ok(Next::Done)
        }
    });
    let running = new_loop.unwrap().start();
    assert_eq!([stopping.recv().await, stopping.recv().await], [Some(1), Some(2)]);
    running.resume();
    leave.notify_one();
    assert_eq!(tokio::time::timeout(harness::PATIENCE, stopping.recv()).await, Ok(Some(3)));
}

#[tokio::test]
async fn settings_that_only_a_plugin_can_obey_are_refused_on_a_native_loop() {
    let refused = [quick().max_memory(Size(1 << 20)), quick().fuel(5), quick().postgres("postgres://h/d".into())];
    let keys = refused.map(|settings| match host().native(settings, |_| async { Ok(Next::Done) }) {
        Err(Error::Setting { key, .. }) => key,
        other => panic!("{other:?}"),
    });
    assert_eq!(keys, ["max-memory", "fuel", "postgres"]);
    assert!(
        matches!(host().plugin("missing.wasm", quick()).await, Err(Error::Plugin { plugin, .. }) if plugin == "missing.wasm")
    );
}

#[tokio::test]
async fn a_name_belongs_to_one_loop_until_that_has_ended_or_is_dropped() {
    let host = host();
    let make = || host.native(quick(), |_| async { Err(Failure::fatal("no")) });
    let unstarted = make().unwrap();
    assert_eq!(make().unwrap_err(), Error::NameTaken("test".into()));
    drop(unstarted);

    let first = make().unwrap().start();
    let ending = first.ended().await;
    let _second = make().unwrap();
    first.resume();
    assert_eq!((first.ended().await, first.status().iterations), (ending, 1));
}

#[tokio::test]
async fn a_grant_and_the_state_never_share_a_folder_whichever_comes_first() {
    let folder = tempfile::tempdir().unwrap();
    let host = || {
        let settings = HostSettings::default().cache_dir(harness::repository().join("target/test-cache"));
        Host::new(settings.data_dir(folder.path().join("data"))).unwrap()
    };
    let writer =
        || LoopSettings::new("writer").dir(vec![format!("{}::/all::rw", folder.path().display()).parse().unwrap()]);
    let orders = [[("empty", writer()), ("puppet", quick())], [("puppet", quick()), ("empty", writer())]];
    for [(first, first_settings), (second, second_settings)] in orders {
        let host = host();
        let _first = host.plugin(harness::guest(first), first_settings).await.unwrap();
        let refusal = host.plugin(harness::guest(second), second_settings).await.unwrap_err();
        assert!(refusal.to_string().contains("overlaps data-dir"), "{refusal}");
    }
}

#[tokio::test]
async fn shutdown_drains_a_loop_that_still_runs_on_redis() {
    let redis = harness::Redis::start();
    let host = Host::new(HostSettings::default().redis(redis.url().into()).lease(20 * MOMENT)).unwrap();
    let new_loop = host.native(quick().limit(NonZeroU32::MIN), |_| async { Ok(Next::After(MOMENT)) }).unwrap();
    let (mut events, running) = (new_loop.subscribe(), new_loop.start());
    while !matches!(events.next().await.unwrap().kind, EventKind::IterationSuccess { .. }) {}
    tokio::time::timeout(harness::PATIENCE, host.shutdown()).await.unwrap();
    assert_eq!(running.ended().await, Ending::Stopped);
    assert_eq!(redis.run::<u32>("HLEN wasm-iterate:{wasm-iterate/test}:hosts"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_day_of_failures_passes_at_once_with_events_as_a_stream_and_a_public_status() {
    let settings = LoopSettings::new("test").on_give_up(OnGiveUp::Restart);
    let new_loop = host().native(settings, |_| async { Err(Failure::retry("down")) }).unwrap();
    let (events, running) = (new_loop.subscribe(), new_loop.start());
    let day = events.take_until(tokio::time::sleep(Duration::from_hours(24)));
    assert_eq!(day.filter(|event| std::future::ready(matches!(event.kind, EventKind::GaveUp { .. }))).count().await, 1);
    let status = running.status();
    assert_eq!((status.state, status.retrying, status.healthy), (LoopState::GaveUp, true, false));
    assert!((1300..1450).contains(&status.failures), "one a minute, with jitter: {status:?}");
}
