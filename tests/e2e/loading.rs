//! Kinds of plugin, the `env` and `dir` grants, refusals, and the compile cache.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use harness::{guest, peak};

use crate::support::{module, scene, wat};

#[test]
fn a_plain_command_runs_afresh_with_only_what_it_was_given() {
    let scene = scene();
    let run = scene
        .run(guest("command"), "--max-iterations 2 --env A=1=2 --env PASSED")
        .env("PASSED", "on")
        .env("PRIVATE", "x");
    let log = run.args(&["--", "x", "--y z"]).exits(0);
    assert_eq!(log.output(), [r#"["x", "--y z"] [("A", "1=2"), ("PASSED", "on")]"#; 2]);
    assert_eq!(log.all("started")[0]["watchdog_ms"], 0.0);

    let log = scene.run(guest("command"), "--max-iterations 1").args(&["--", "1"]).exits(1);
    assert_eq!(log.mentions("exited with status 1, after printing: giving 1").outcomes(), ["error"]);
}

#[test]
fn a_preview_1_module_runs_as_it_is() {
    let scene = scene();
    let log = scene.run(wat(&scene, "ok.wasm", &module("(call $print)")), "--max-iterations 2").exits(0);
    assert_eq!(log.output(), ["hi", "hi"]);
    scene.run(wat(&scene, "zero.wasm", &module("(call $exit (i32.const 0))")), "--max-iterations 1").exits(0);
    for status in [7, 200] {
        let plugin = wat(&scene, "fails.wasm", &module(&format!("(call $exit (i32.const {status}))")));
        assert_eq!(
            scene.run(plugin, "--max-iterations 1").exits(1).mentions(&format!("status {status}")).outcomes(),
            ["error"]
        );
    }
}

#[test]
fn a_folder_is_read_only_unless_rw_and_cannot_be_left() {
    let scene = scene();
    scene.write("in/a", "inside");
    scene.write("out/keep", "");
    scene.write("secret", "outside");
    std::os::unix::fs::symlink("../secret", scene.path("in/link")).unwrap();
    let script = [
        "file.read /in/a",
        "try file.write /in/a changed",
        "try file.read /in/../secret",
        "try file.read /in/link",
        "file.write out/b made",
        "done",
    ];
    let log = scene.puppet("--dir in::/in --dir out::rw", &script).exits(0);
    assert_eq!(log.omits("outside").output().iter().filter(|line| line.starts_with("error")).count(), 3);
    assert_eq!([scene.read("in/a"), scene.read("out/b")], ["inside", "made"]);
}

#[test]
fn a_folder_that_holds_the_hosts_own_is_refused() {
    let scene = scene();
    scene.write("work/a", "");
    std::os::unix::fs::symlink("work", scene.path("alias")).unwrap();
    scene.run(guest("empty"), "--dir work --cache-dir alias/cache").exits(2).mentions("overlaps cache-dir");
    scene.puppet("--dir .", &[]).exits(2).mentions("overlaps data-dir");
    scene.run(guest("empty"), "--dir . --max-iterations 1").exits(0);
    assert!(!scene.path(".wasm-iterate").exists());
}

#[test]
fn what_cannot_run_is_refused_with_the_fix() {
    let scene = scene();
    let plugin = fs::read(guest("empty")).unwrap();
    scene.write("cut.wasm", &plugin[..plugin.len() / 2]);
    scene.write("text.wasm", "hello");
    scene.write("empty.wasm", "");
    fs::File::create(scene.path("huge.wasm")).unwrap().set_len(10 << 30).unwrap();
    wat(&scene, "world.wasm", r#"(component (instance $i) (export "acme:shop/cart" (instance $i)))"#);
    wat(
        &scene,
        "import.wasm",
        r#"(component (import "acme:mail/send" (instance (export "send" (func)))) (instance $i) (export "wasi:cli/run@0.2.0" (instance $i)))"#,
    );
    wat(
        &scene,
        "shape.wasm",
        r#"(component (instance $i) (export "wasm-iterate:plugin/iterate@0.1.0" (instance $i)))"#,
    );
    wat(&scene, "module.wasm", r#"(module (import "env" "now" (func)) (func (export "_start")))"#);
    for (file, cause, fix) in [
        ("missing.wasm", "No such file", "check the path"),
        ("cut.wasm", "truncated", "build or copy it again"),
        ("text.wasm", "not a WebAssembly binary", "wasm32-wasip2"),
        ("empty.wasm", "not a WebAssembly binary", "wasm32-wasip2"),
        ("huge.wasm", "256MiB", "release mode"),
        ("world.wasm", "acme:shop/cart", "wasm-iterate:plugin/iterate"),
        ("import.wasm", "acme:mail/send", "The host offers wasm-iterate:plugin"),
        ("shape.wasm", "does not match", "rebuild"),
        ("module.wasm", "env::now", "wasi_snapshot_preview1"),
    ] {
        scene
            .command(&format!("run {file}"))
            .exits(2)
            .mentions(&format!("error: {file}"))
            .mentions(cause)
            .mentions(fix);
    }
    assert_eq!(scene.run("missing.wasm", "").exits(2).events(), ["refused"]);
}

#[test]
fn bad_flags_are_all_named_at_once() {
    let log = scene()
        .command("run x.wasm --watchdog soon --concurrency 0 --max-memory lots --env UNSET_VARIABLE --dir nowhere")
        .exits(2);
    for flag in [
        "--watchdog: expected a duration",
        "--concurrency",
        "--max-memory",
        "UNSET_VARIABLE is not set",
        "--dir: cannot open",
    ] {
        log.mentions(flag);
    }
}

#[test]
fn the_cache_is_used_only_when_it_is_whole_and_private() {
    let scene = scene();
    let plugin = wat(&scene, "p.wasm", &module(""));
    let compiles = || {
        scene.run(plugin, "--max-iterations 1 --cache-dir cache --log-level debug").exits(0).text.contains("compiling")
    };
    assert_eq!([compiles(), compiles()], [true, false]);

    let folder = scene.path("cache/artifacts");
    let artifact = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let damages: [fn(&mut Vec<u8>); 3] = [|bytes| bytes[5000] ^= 1, |bytes| bytes.truncate(4096), Vec::clear];
    for damage in damages {
        let mut bytes = fs::read(&artifact).unwrap();
        damage(&mut bytes);
        fs::write(&artifact, bytes).unwrap();
        assert_eq!([compiles(), compiles()], [true, false]);
    }
    fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    assert!(compiles());
}

#[test]
fn hosts_can_share_a_cold_cache_or_do_without_one() {
    let scene = scene();
    let plugin = wat(&scene, "p.wasm", &module(""));
    for host in [(); 6].map(|()| scene.run(plugin, "--max-iterations 1 --cache-dir cache").start()) {
        host.exits(0).omits("cannot cache");
    }
    assert_eq!(fs::read_dir(scene.path("cache/artifacts")).unwrap().count(), 1);
    scene.run(plugin, "--max-iterations 1 --cache-dir p.wasm/cache").exits(0).mentions("cannot cache");
}

#[test]
fn a_terminal_shows_progress_while_compiling() {
    let scene = scene();
    let command =
        format!("script -qec '$HOST run {} --cache-dir cache --max-iterations 1' /dev/null", guest("empty").display());
    scene.shell(&command).env("TERM", "xterm").exits(0).mentions("compiling").mentions("\u{1b}[32mINFO");
}

#[test]
fn short_address_space_is_made_do_with_or_refused_with_the_fix() {
    let scene = scene();
    let run = |flags| {
        scene.shell(&format!(
            "ulimit -v 3000000; exec $HOST run {} --max-iterations 9 --wait-time 0 {flags}",
            guest("empty").display()
        ))
    };
    run("--concurrency 8 --instance fresh").exits(0).omits("failed");
    run("--concurrency 1000").exits(2).mentions("ulimit -v");
}

#[test]
fn more_lanes_with_fresh_instances_than_there_is_room_for_take_turns() {
    let scene = scene();
    let run = |flags: &str| {
        let lanes = "--instance fresh --concurrency 1000 --wait-time 1h --log-format json";
        scene.shell(&format!("ulimit -v 3000000; exec $HOST run {} {lanes} {flags}", guest("puppet").display()))
    };
    let log = run("--max-iterations 1000 -- 'clock enter x' 'sleep 20' 'clock leave x'").exits(0);
    log.mentions("room for 26 fresh instances");
    assert_eq!(log.outcomes(), ["success"; 1000]);
    assert!((2..=26).contains(&peak(&[log])));

    let mut host = run("-- context until-stop").start();
    (0..26).for_each(|_| drop(host.logs("output")));
    let log = host.drain();
    assert_eq!((log.outcomes().len(), log.all("stopped")[0].number("iterations")), (26, 26.0));
}

#[test]
fn a_feature_that_the_host_lacks_is_named_with_the_fix() {
    let scene = scene();
    for (text, advice) in [
        (r#"(module (memory 1 1 shared) (func (export "_start")))"#, "uses threads"),
        (r#"(module (func (export "_start") try catch_all end))"#, "-fno-exceptions"),
    ] {
        scene.run(crate::support::wat(&scene, "p.wasm", text), "").exits(2).mentions(advice).omits("truncated");
    }
}

#[test]
fn a_host_without_a_journal_lets_go_of_the_plugins_file_before_any_success() {
    const PADDING: usize = 128 << 20;
    let scene = scene();
    // A custom section without a name, whose length takes four bytes.
    let section = [&[0, 0x80, 0x80, 0x80, (PADDING >> 21) as u8][..], &vec![0; PADDING]].concat();
    scene.write("p.wasm", [wat::parse_str(module("(loop (br 0))")).unwrap(), section].concat());
    let mut host = scene.run("p.wasm", "").start();
    host.logs("started");
    let resident = host.gauge("VmRSS") * 1024;
    assert!(resident < PADDING as u64, "{resident}");
}
