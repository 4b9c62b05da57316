//! The log's text, and what a slow or stalled reader does to it.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};
use std::time::Duration;

use harness::{Invocation, eventually, guest};

use crate::support::scene;

fn with_unread_log(mut invocation: Invocation) -> Child {
    invocation.0.stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn text_logs_read_well_and_a_plugins_text_stays_text() {
    let scene = scene();
    let script = ["--", "say \u{1b}[2Jboo\rINFO fake", "log careful", "retry two\nlines"];
    let log = scene.command(&format!("run {} --max-iterations 1", guest("puppet").display())).args(&script).exits(1);
    log.omits("\u{1b}").omits("\r").mentions(r"INFO  puppet #1: stdout | \u{1b}[2Jboo\rINFO fake");
    log.mentions("WARN  puppet #1: log | careful level=mine size=3").mentions(r"(error): two\nlines");
}

#[test]
fn a_plugins_fields_cannot_replace_the_hosts() {
    let log = scene().puppet("--log-level warn", &["say quiet", "log careful", "done"]).exits(0);
    let [record] = &log.records[..] else { panic!("{}", log.text) };
    assert_eq!(
        ["level", "field.level", "field.size", "message"].map(|field| record.text(field)),
        ["warn", "mine", "3", "careful"]
    );
}

#[test]
fn endless_output_without_a_newline_stays_bounded_and_meets_its_deadline() {
    let scene = scene();
    let flood = format!("*9999999999 print {}", "x".repeat(50_000));
    let mut host = scene.puppet("--max-iteration-time 2s --log-level warn --wait-time 1h", &[&flood]).start();
    assert_eq!(host.logs("iteration-failure")["reason"], "deadline");
    assert!(host.gauge("VmHWM") < 200 << 10);

    let log = scene.puppet("", &[&flood.replace("9999999999", "1"), "done"]).exits(0);
    assert_eq!(log.output().iter().map(|line| line.len()).collect::<Vec<_>>(), [16_384, 16_384, 16_384, 848]);
}

#[test]
fn a_slow_reader_loses_nothing() {
    let scene = scene();
    let mut child = with_unread_log(scene.puppet("--concurrency 2", &["*2000 say a line", "done"]));
    let (mut log, mut text) = (child.stderr.take().unwrap(), String::new());
    // For two seconds it takes less than the page that a pipe needs to free.
    for _ in 0..20 {
        log.by_ref().take(100).read_to_string(&mut text).unwrap();
        std::thread::sleep(Duration::from_millis(100));
    }
    log.read_to_string(&mut text).unwrap();
    assert_eq!((text.matches("a line").count(), child.wait().unwrap().code()), (4000, Some(0)));
}

#[test]
fn a_slow_reader_slows_only_the_loop_that_floods_it() {
    let scene = scene();
    scene.write("flags/keep", "");
    let toml = "[defaults]\nplugin = PUPPET\n[loops.floods]\nwatchdog = 0\nargs = ['*999999999 say flood']\n\
                [loops.neighbour]\nwatchdog = '2s'\nwait-time = '100ms'\ndir = ['flags::rw']\n\
                args = ['say a line', '@30 file.write flags/finished', '@30 done']";
    let mut child = with_unread_log(scene.loops("", toml));
    let (mut log, mut text) = (BufReader::new(child.stderr.take().unwrap()), String::new());
    eventually("the neighbour finishes", || {
        // About 10 kB a second.
        log.get_mut().take(50).read_to_string(&mut text).unwrap();
        scene.path("flags/finished").exists().then_some(())
    });
    while !text.contains("\"stopped\"") {
        log.read_line(&mut text).unwrap();
    }
    child.kill().and(child.wait()).unwrap();
    assert_eq!(
        (text.matches("a line").count(), text.contains("failure\""), text.contains("dropped")),
        (30, false, false)
    );
}

#[test]
fn a_stalled_reader_holds_up_neither_loops_nor_the_exit() {
    let scene = scene();
    let mut child =
        with_unread_log(scene.puppet("--max-iterations 20 --watchdog 3s", &["*1000 say a line", "@7 spin"]));
    assert_eq!(eventually("the host exits", || child.try_wait().unwrap()).code(), Some(0));
}

#[test]
fn dropped_records_are_counted_when_the_reader_is_back() {
    let scene = scene();
    scene.write("flags/keep", "");
    let script = ["*5000 say a line", "file.write flags/printed", "file.await flags/go", "done"];
    let mut child = with_unread_log(scene.puppet("--dir flags::rw", &script));
    eventually("the plugin gets past the full log", || scene.path("flags/printed").exists().then_some(()));
    let (mut seen, mut dropped) = (0, 0);
    for line in BufReader::new(child.stderr.take().unwrap()).lines() {
        let record: serde_json::Value = serde_json::from_str(&line.unwrap()).unwrap();
        seen += u64::from(record["event"] == "output");
        if let Some(count) = record["count"].as_u64() {
            dropped += count;
            scene.write("flags/go", "");
        }
    }
    assert!(child.wait().unwrap().success() && dropped > 0);
    assert_eq!(seen + dropped, 5000);
}

#[test]
fn a_closed_log_does_not_stop_the_loop() {
    let scene = scene();
    let mut child = with_unread_log(scene.puppet("--max-iterations 100", &["*100 say a line"]));
    drop(child.stderr.take());
    assert!(child.wait().unwrap().success());
}
