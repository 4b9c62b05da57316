//! Stopping a handler wherever it is.

use harness::{Log, Signal};

use crate::support::{module, on_virtual_time, scene, wat};

fn fails_once(flags: &str, script: &[&str]) -> Log {
    scene().puppet(&format!("--max-iterations 1 {flags}"), script).exits(1)
}

#[test]
fn the_watchdog_stops_a_spinner_and_says_where_it_was() {
    let log = fails_once("--watchdog 1s", &["spin"]);
    let failure = log.mentions("the limit set by watchdog").failure();
    assert!(failure["reason"] == "watchdog" && failure.number("duration_ms") >= 1000.0);
    assert!(failure.text("backtrace").contains("puppet::basics::spin_for_ever"), "{failure:?}");
}

#[test]
fn the_deadline_stops_a_sleeper_and_a_handler_that_keeps_touching() {
    for script in ["sleep 3600000", "work 3600000"] {
        let log = fails_once("--max-iteration-time 300ms", &[script]);
        assert_eq!(log.mentions("max-iteration-time").outcomes(), ["deadline"]);
        assert!(log.failure().number("duration_ms") >= 300.0);
    }
}

#[test]
fn touches_keep_the_watchdog_away() {
    let script = ["sleep 999", "touch", "sleep 999", "touch", "sleep 999", "@2 sleep 2"];
    on_virtual_time("watchdog = '1s'", &script, "outcomes = ['wait', 'watchdog']");
}

#[test]
fn a_handler_that_computes_and_touches_outlasts_its_watchdog() {
    scene().puppet("--watchdog 300ms --max-failures 0", &["work 700", "done"]).exits(0);
}

#[test]
fn deadlines_belong_to_one_iteration_and_waits_do_not_count() {
    let expect = "outcomes = ['now', 'after', 'wait']\nstarts = ['0s', '1999ms', '8998ms']";
    on_virtual_time("max-iteration-time = '2s'\nwatchdog = '2s'", &["sleep 1999", "@1 now", "@2 after 5000"], expect);
}

#[test]
fn a_killed_instance_is_discarded_with_its_busy_flag() {
    let script = ["unless-busy", "@1 sleep 3600000", "say real work"];
    on_virtual_time("", &script, "outcomes = ['watchdog', 'wait']\noutput = ['real work']");
}

#[test]
fn a_panic_is_one_failure_with_its_text() {
    let log = scene().puppet("--max-iterations 4", &["@3 panic the widget is missing"]).exits(0);
    assert_eq!(log.outcomes(), ["success", "success", "trap", "success"]);
    assert!(log.failure().text("message").ends_with("the widget is missing"), "{}", log.text);
    assert!(log.failure().text("backtrace").contains("puppet::basics::obey"));
}

#[test]
fn more_spinners_than_cores_all_die_and_starve_nobody() {
    let spinners = 8 * std::thread::available_parallelism().unwrap().get();
    let (scene, script): (_, Vec<_>) = (scene(), (1..=spinners).map(|number| format!("@{number} spin")).collect());
    let script: Vec<_> = script.iter().map(String::as_str).collect();
    let mut host =
        scene.puppet(&format!("--concurrency {} --watchdog 3s --wait-time 20ms", spinners + 1), &script).start();
    assert!(host.until(|record| record["duration_ms"].is_number()).is("iteration-success"));
    host.signal(Signal::TERM);
    let log = host.exits(0);
    assert_eq!(log.all("iteration-failure").len(), spinners);
    let position = |event| log.events().iter().position(|seen| *seen == event);
    assert!(position("draining") < position("iteration-failure"));
}

#[test]
fn fuel_is_a_budget_for_each_iteration() {
    let log = scene().puppet("--fuel 2000000 --max-iterations 300", &["@300 spin"]).exits(1);
    assert_eq!((log.all("iteration-success").len(), log.failure().text("reason")), (299, "fuel"));
}

#[test]
fn memory_is_capped() {
    let log = scene().puppet("--max-memory 32MiB --max-iterations 3", &["allocate 20"]).exits(0);
    assert_eq!(log.mentions("max-memory (32MiB)").outcomes(), ["success", "memory", "success"]);
}

#[test]
fn all_of_an_instances_memories_count_together() {
    let scene = scene();
    let plugin = wat(&scene, "two.wasm", r#"(module (memory 10) (memory 10) (func (export "_start")))"#);
    assert_eq!(scene.run(plugin, "--max-memory 1MiB --max-iterations 1").exits(1).outcomes(), ["memory"]);
    scene.run(plugin, "--max-memory 64KiB").exits(2).mentions("raise max-memory");
}

#[test]
fn a_stack_overflow_is_a_trap_with_a_backtrace() {
    let scene = scene();
    let plugin = wat(&scene, "deep.wasm", r#"(module (func $deeper (export "_start") (call $deeper)))"#);
    let log = scene.run(plugin, "--max-iterations 1").exits(1);
    assert_eq!(log.mentions("stack overflow").mentions("deeper").outcomes(), ["trap"]);
    assert_eq!(fails_once("", &["recurse"]).outcomes(), ["trap"]);
}

#[test]
fn tables_and_handles_are_capped() {
    let scene = scene();
    let plugin = wat(&scene, "table.wasm", &module("(drop (table.grow (ref.null func) (i32.const 10000000)))"));
    assert_eq!(scene.run(plugin, "--max-iterations 1").exits(1).mentions("tables").outcomes(), ["memory"]);

    scene.write("files/a", "");
    let log = scene.puppet("--dir files --max-iterations 2", &["*4000 file.leak files/a"]).exits(1);
    assert_eq!(log.mentions("4096 handles").outcomes(), ["success", "memory"]);
}

#[test]
fn a_start_function_runs_under_the_deadline() {
    let scene = scene();
    let plugin =
        wat(&scene, "start.wasm", r#"(module (func $spin (loop (br 0))) (start $spin) (func (export "_start")))"#);
    assert_eq!(scene.run(plugin, "--max-iteration-time 50ms --max-iterations 2").exits(1).outcomes(), ["deadline"; 2]);
}

#[test]
fn a_handler_blocked_in_a_file_call_holds_up_neither_its_successor_nor_the_exit() {
    let scene = scene();
    scene.shell("mkdir files && mkfifo files/pipe").exits(0);
    let log =
        scene.puppet("--dir files --watchdog 200ms --max-failures 0", &["@1 file.read files/pipe", "done"]).exits(0);
    assert_eq!((log.outcomes()[0], log.all("iteration-success").len()), ("watchdog", 1));
}
