//! Scheduled times across restarts, deploys and crashes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use harness::{Host, Log, Record, Scene, guest};

use crate::fleet::{Server, drain, on_both_servers, start};
use crate::support::{history, scene};

on_both_servers!(
    another_host_finishes_a_run_that_a_drain_interrupts,
    another_host_finishes_the_run_of_one_that_was_killed,
    through_200_kills_and_drains_each_time_is_finished_once_or_reported,
);

const NIGHTLY: &str = "[loops.nightly]\nplugin = PUPPET\nschedule = '30 2 * * *'\nargs = ['for time']\n";

/// Waits until a host with this `data-dir` has begun to keep account of its loop's times.
pub fn until_booked(data_dir: &Path) {
    harness::eventually("the journal has a book", || {
        let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY;
        let journal = rusqlite::Connection::open_with_flags(data_dir.join("journal.db"), flags).ok()?;
        journal.query_row("select 1 from wasm_iterate_journal where kind = 'book'", [], |_| Ok(())).ok()
    });
}

/// A host that comes back at this time, after one that was last there on the first of January at 02:40.
fn back_at(scene: &Scene, time: &str, more: &str) -> Host {
    let at =
        |time: &str| scene.loops("", &format!("{NIGHTLY}{more}")).with_clock(&format!("@2040-01-{time}:00")).start();
    let first = at("01 02:40");
    until_booked(&scene.path(".wasm-iterate"));
    assert!(first.drain().all("run-started").is_empty(), "a first start catches nothing up");
    at(time)
}

fn second(record: &Record) -> i64 {
    record.text("scheduled_for").parse::<jiff::Timestamp>().unwrap().as_second()
}

#[test]
fn a_time_that_passes_during_a_restart_is_run_once() {
    let scene = scene();
    let mut host = back_at(&scene, "02 02:31", "");
    let started = host.logs("run-started");
    assert_eq!([started.text("scheduled_for"), started.text("cause")], ["2040-01-02T02:30:00Z", "catch-up"]);
    assert_eq!(host.logs("run-ended")["outcome"], "success");
    assert_eq!(host.kill().output(), [format!("time {}000", second(&started))]);

    let mut host = scene.loops("", NIGHTLY).with_clock("@2040-01-03 02:29:58").start();
    assert_eq!(host.logs("run-started")["scheduled_for"], "2040-01-03T02:30:00Z");
    assert!(host.drain().all("run-missed").is_empty());
}

#[test]
fn latest_runs_the_newest_time_and_reports_the_rest() {
    let scene = scene();
    let mut host = back_at(&scene, "04 03:00", "");
    let missed = host.logs("run-missed");
    assert_eq!((missed.text("scheduled_for"), missed.number("count")), ("2040-01-03T02:30:00Z", 2.0));
    assert_eq!(host.logs("run-ended")["scheduled_for"], "2040-01-04T02:30:00Z");
}

#[test]
fn all_runs_each_time_within_the_window_in_order() {
    let scene = scene();
    let mut host = back_at(&scene, "05 03:00", "catch-up = 'all'\ncatch-up-window = '3d'");
    assert_eq!(host.logs("run-missed")["scheduled_for"], "2040-01-02T02:30:00Z");
    for day in 3..=5 {
        assert_eq!(host.logs("run-ended").text("scheduled_for"), format!("2040-01-0{day}T02:30:00Z"));
    }
}

#[test]
fn a_time_is_missed_under_none_or_beyond_the_window() {
    for (time, more) in [("02 02:31", "catch-up = 'none'"), ("02 03:31", "")] {
        let scene = scene();
        let mut host = back_at(&scene, time, more);
        assert_eq!(host.logs("run-missed")["scheduled_for"], "2040-01-02T02:30:00Z");
        assert!(host.drain().all("run-started").is_empty());
        assert_eq!(history(&scene, "--failed")[0]["outcome"], "missed");
    }
}

#[test]
fn a_time_that_comes_during_a_run_is_missed() {
    let script = ["--schedule", "* * * * * *", "--", "@1 sleep 2500"];
    let log = scene().run(guest("puppet"), "--max-iterations 2").args(&script).exits(0);
    let runs = log.all("run-started");
    let missed: f64 = log.all("run-missed").iter().map(|missed| missed.number("count")).sum();
    assert!(missed >= 2.0 && second(runs[1]) - second(runs[0]) == missed as i64 + 1, "{}", log.text);
}

#[test]
fn jitter_delays_a_loops_runs_by_one_amount() {
    let (scene, loops) = (scene(), ["a", "b", "c", "d"].map(|name| format!("[loops.{name}]\n")).concat());
    let toml = format!("[defaults]\nplugin = EMPTY\nschedule = '@daily'\njitter = '1h'\n{loops}");
    let delays = || {
        let (_host, api) = crate::support::listening(&scene, "", &toml);
        harness::eventually("each loop knows its next time", || {
            let (_, metrics) = api.open("/metrics");
            let due = metrics.lines().filter(|line| line.starts_with("wasm_iterate_next_run_timestamp_seconds{"));
            let delays: Vec<_> = due.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).collect();
            (delays.len() == 4).then(|| delays.iter().map(|due| *due as u64 % 86_400).collect::<Vec<_>>())
        })
    };
    let first = delays();
    assert!(first.iter().all(|delay| *delay <= 3600) && first.iter().any(|delay| *delay != first[0]), "{first:?}");
    assert_eq!(delays(), first);
}

#[test]
fn a_plain_command_is_told_its_time_in_a_variable() {
    let scene = scene();
    let flags = "--once --for 2040-01-02T02:30 --timezone Europe/Berlin";
    let log = scene.run(guest("command"), flags).exits(0);
    assert!(log.output()[0].contains(r#"("WASM_ITERATE_SCHEDULED_FOR", "2040-01-02T01:30:00Z")"#), "{}", log.text);
}

#[test]
fn a_cron_line_means_what_its_author_meant_or_is_refused_with_the_fix() {
    let scene = scene();
    let check = |line: &str, status| {
        scene.write_loops(&format!("[loops.a]\nplugin = EMPTY\nschedule = '{line}'"));
        scene.command("check loops.toml").with_clock("@2040-01-03 12:00:00").exits(status)
    };
    check("0 0 */2 * 1", 2).mentions("for both").mentions("for either");
    check("0 0 12 ? * 2-6", 2).mentions("MON-FRI");
    check("*/90 * * * *", 2).mentions("wait-time");
    check("@every 5m", 2).mentions("wait-time");
    check("CRON_TZ=Europe/Berlin 0 3 * * *", 2).mentions("timezone");
    // The third is a Tuesday.
    check("0 23-6 * * FRI-MON", 0).mentions("2040-01-06");
}

fn batch(scene: &Scene, server: &Server, time: &str, script: &str) -> Host {
    let toml = format!("[loops.nightly]\nplugin = PUPPET\nschedule = '30 2 * * *'\nargs = {script}");
    scene.loops(&server.flags(), &toml).with_clock(&format!("@2040-01-02 {time}")).start()
}

/// Ends a host in the middle of its run, with another standing by.
fn hand_over(scene: &Scene, server: &Server, end: fn(Host) -> Log) -> Log {
    let mut first = batch(scene, server, "02:29:52", "['say row', 'until-stop']");
    first.says("row");
    let mut second = batch(scene, server, "02:30:05", "['for time']");
    second.logs("started");
    let log = end(first);
    let resumed = second.logs("run-started");
    assert_eq!([resumed.text("scheduled_for"), resumed.text("cause")], ["2040-01-02T02:30:00Z", "resumed"]);
    assert_eq!(second.logs("run-ended")["outcome"], "success");
    log
}

fn another_host_finishes_a_run_that_a_drain_interrupts(scene: &Scene, server: &Server) {
    assert_eq!(hand_over(scene, server, Host::drain).all("run-ended")[0]["outcome"], "interrupted");
}

fn another_host_finishes_the_run_of_one_that_was_killed(scene: &Scene, server: &Server) {
    hand_over(scene, server, Host::kill);
}

fn through_200_kills_and_drains_each_time_is_finished_once_or_reported(scene: &Scene, server: &Server) {
    let new_host =
        || scene.run(guest("puppet"), &server.flags()).args(&["--schedule", "* * * * * *", "--", "sleep 300"]);
    let (mut hosts, mut logs, mut random) = (start(3, new_host), Vec::new(), fastrand::Rng::with_seed(12));
    hosts.iter_mut().for_each(|host| drop(host.logs("started")));
    until_one_finishes(&mut hosts);
    for _ in 0..200 {
        std::thread::sleep(Duration::from_millis(random.u64(..400)));
        let mut fresh = new_host().start();
        fresh.logs("started");
        let old = std::mem::replace(&mut hosts[random.usize(..3)], fresh);
        logs.push(if random.bool() { old.kill() } else { old.drain() });
    }
    let last = until_one_finishes(&mut hosts);
    logs.extend(drain(hosts));

    let mut records: Vec<_> = logs.iter().flat_map(|log| &log.records).collect();
    records.sort_by(|a, b| a.time().total_cmp(&b.time()));
    let mut causes = BTreeMap::<_, u32>::new();
    let mut finished = BTreeSet::new();
    for record in &records {
        if record.is("run-started") {
            assert!(!finished.contains(&second(record)), "repeated: {record:?}");
            *causes.entry(record.text("cause")).or_default() += 1;
        } else if record.is("run-ended") && record["outcome"] == "success" {
            finished.insert(second(record));
        }
    }
    // A host can be killed between its journal and its log.
    let journal = history(
        scene,
        &if let Server::Postgres(postgres) = server {
            format!("--state-store {}", postgres.url())
        } else {
            String::new()
        },
    );
    finished.extend(journal.iter().filter(|entry| entry["outcome"] == "success").map(second));
    let reports = records.into_iter().chain(&journal).filter(|one| one.is("run-missed") || one["outcome"] == "missed");
    let missed: BTreeSet<_> =
        reports.flat_map(|one| second(one) + 1 - one.number("count") as i64..=second(one)).collect();
    let lost: Vec<_> =
        (*finished.first().unwrap()..=last).filter(|time| !finished.contains(time) && !missed.contains(time)).collect();
    println!("{} finished, {} missed; starts: {causes:?}", finished.len(), missed.len());
    assert!(lost.is_empty() && causes.contains_key("resumed"), "lost: {lost:?}; starts: {causes:?}");
}

/// Freezes all but the first host until that has finished a time that is yet to come, and gives the time.
fn until_one_finishes(hosts: &mut [Host]) -> i64 {
    let now = harness::now() as i64;
    hosts[1..].iter().for_each(|host| host.signal(harness::Signal::STOP));
    let ended =
        hosts[0].until(|record| record.is("run-ended") && record["outcome"] == "success" && second(record) > now);
    hosts[1..].iter().for_each(|host| host.signal(harness::Signal::CONT));
    second(&ended)
}
