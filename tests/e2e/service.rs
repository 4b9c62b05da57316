//! Many loops from one file: settings, secrets, `check`, isolation, schedules and systemd.

use std::os::unix::net::UnixDatagram;

use harness::{PATIENCE, Postgres, Signal, guest};

use crate::support::{module, on_virtual_time, scene, wat};

#[test]
fn loops_that_share_a_plugin_share_one_compilation() {
    let scene = scene();
    wat(&scene, "etc/p.wasm", &module("(call $print)"));
    scene.write("etc/loops.toml", "log-level = 'debug'\ncache-dir = 'cold'\n[defaults]\nplugin = 'p.wasm'\nmax-iterations = 2\nwait-time = 0\n[loops.a]\n[loops.b]\nmax-iterations = 1");
    let log = scene.command("run etc/loops.toml --log-format json --cache-dir cold").exits(0);
    assert_eq!((log.text.matches("compiling").count(), log.output().len()), (1, 3));
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let scene = scene();
    scene.write_loops("lease = '1s'\n[loops.a]\nplugin = EMPTY");
    scene.command("check loops.toml").exits(0).mentions("lease = 1s");
    scene.command("check loops.toml").env("WASM_ITERATE_LEASE", "2").exits(0).mentions("lease = 2s");
    scene.command("check loops.toml --lease 3s").env("WASM_ITERATE_LEASE", "2").exits(0).mentions("lease = 3s");
    scene.command("run loops.toml --wait-time 1s").exits(2).mentions("[defaults]");
}

#[test]
fn every_error_is_reported_with_its_line_before_anything_runs() {
    let scene = scene();
    scene.write_loops("[loops.fine]\nplugin = EMPTY\n[loops.bad]\nplugin = 'gone.wasm'\nwait_time = 5\npostgres = 'mysql://u:hunter2@h'\ndir = ['nowhere']\nschedule = '* * * * *'\nconcurrency = 2");
    let log = scene.command("run loops.toml").exits(2);
    for part in [
        ":4: plugin: there is no file",
        ":5: unknown key `wait_time`; did you mean `wait-time`?",
        ":6: postgres",
        ":7: dir",
        ":9: concurrency",
    ] {
        log.mentions(&format!("error: loops.toml{part}"));
    }
    log.omits("hunter2").omits("started");
}

#[test]
fn check_shows_what_would_run_and_no_secret() {
    let scene = scene();
    scene.write("token", "hunter2\n");
    scene.write_loops(
        "redis = 'redis://:hunter2@127.0.0.1:1'\n[loops.a]\nplugin = PUPPET\nargs = ['state.bump n']\nschedule = '30 2 * * *'\ntimezone = 'Asia/Tokyo'\n\
         env = { KEY = { file = 'token' }, PLAIN = 'hunter2' }\nheartbeat-url = 'https://example.com/hunter2'\nallow-http = ['https://*.example.com']",
    );
    let verbose = scene.command("check loops.toml --verbose").exits(0);
    let log = scene.command("check loops.toml").exits(0);
    for part in ["sha256:", "wasm-iterate:plugin/state@0.1.0", "watchdog = 1m", "lease = "] {
        verbose.mentions(part).omits("hunter2");
        log.omits(part);
    }
    for part in [
        "may need   state, Postgres",
        "env = KEY, PLAIN",
        "allow-http = https://*.example.com",
        "without postgres",
        "timezone = Asia/Tokyo",
        "T02:30:00+09:00[Asia/Tokyo]",
    ] {
        log.mentions(part);
    }
    log.omits("hunter2");
    assert!(!scene.path(".wasm-iterate").exists());
    scene
        .command("check --watchdog 5")
        .args(&[guest("command").to_str().unwrap()])
        .exits(0)
        .mentions("WASI 0.2 command")
        .mentions("watchdog = 5s");
    scene.command("completions bash").exits(0).mentions("--max-iteration-time");
}

#[test]
fn a_rotated_file_reaches_a_new_instance_and_the_pool() {
    let (scene, postgres) = (scene(), Postgres::start());
    postgres.connect().run("create role other login password 'x'");
    scene.write("token", "one\r\n");
    scene.write("url", postgres.url() + "\n");
    let toml = "[loops.a]\nplugin = PUPPET\nwait-time = '20ms'\nargs = ['env', 'sql.query select current_user']\nenv = { T = { file = 'token' } }\npostgres = { file = 'url' }";
    let mut host = scene.loops("", toml).start();
    assert_eq!(host.logs("output")["message"], "T=one");
    host.says("\"postgres\"");
    scene.write("token", "two\n");
    scene.write("url", postgres.url().replace("postgres:hunter2", "other:x"));
    host.says("T=two");
    host.says("\"other\"");
    host.drain().omits("iteration-failure");
}

#[test]
fn a_healthy_loop_is_undisturbed_by_its_neighbours() {
    let toml = "[defaults]\nplugin = PUPPET\nmax-failures = 0\nwait-time = 0\nwait-time-after-fail = 0\nwatchdog = '200ms'\n\
                [loops.spins]\nargs = ['spin']\nconcurrency = 8\n[loops.floods]\nargs = ['*999999999 say flood']\n[loops.leaks]\nargs = ['allocate 5']\nmax-memory = '16MiB'\n\
                [loops.healthy]\nwatchdog = '1m'\nwait-time = '10ms'\nmax-iterations = 20\nmax-failures = 1\nargs = ['say fine']";
    let scene = scene();
    let mut host = scene.loops("", toml).start();
    host.logs_for("healthy", "stopped");
    assert_eq!(host.drain().omits("gave-up").output().iter().filter(|line| **line == "fine").count(), 20);
}

#[test]
fn giving_up_drains_the_others_or_leaves_them_running() {
    let toml = |action| {
        format!(
            "[defaults]\nplugin = PUPPET\n[loops.bad]\nargs = ['fatal no']\non-give-up = '{action}'\n[loops.good]\nwait-time = '10ms'"
        )
    };
    let scene = scene();
    assert_eq!(scene.loops("", &toml("exit")).exits(1).mentions("bad gave up").all("stopped").len(), 2);

    let mut host = scene.loops("", &toml("stop")).start();
    host.logs_for("bad", "stopped");
    (0..3).for_each(|_| drop(host.logs_for("good", "iteration-success")));
    host.signal(Signal::TERM);
    host.exits(1);
}

#[test]
fn giving_up_outranks_a_cut_off() {
    let toml = "graceful-shutdown-timeout = 0.1\n[defaults]\nplugin = PUPPET\non-give-up = 'exit'\n[loops.bad]\nargs = ['sleep 500', 'fatal no']\n[loops.deaf]\nargs = ['spin']";
    assert_eq!(scene().loops("", toml).exits(1).outcomes(), ["fatal", "shutdown"]);
}

#[test]
fn keep_running_stays_up_after_the_last_loop() {
    let scene = scene();
    let mut host = scene.puppet("--keep-running", &["done"]).start();
    host.logs("stopped");
    host.signal(Signal::HUP);
    host.says("nothing has changed");
    host.drain();
}

#[test]
fn a_schedule_starts_runs_and_now_or_a_retry_continues_one() {
    let expect = "outcomes = ['now', 'error', 'wait', 'wait']\nstarts = ['1m', '1m', '1m10s', '1h1m']";
    on_virtual_time("schedule = '1 * * * *'\nwait-time-after-fail = '10s'", &["@1 now", "@2 retry again"], expect);
}

#[test]
fn systemd_hears_of_readiness_life_reloads_and_the_stop() {
    let scene = scene();
    let systemd = UnixDatagram::bind(scene.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hears = |text: &str| {
        let mut message = [0; 512];
        while !systemd.recv(&mut message).map(|size| String::from_utf8_lossy(&message[..size]).contains(text)).unwrap()
        {
        }
    };
    let script = format!(
        "WATCHDOG_PID=$$ WATCHDOG_USEC=300000 NOTIFY_SOCKET=notify exec $HOST run {}",
        guest("empty").display()
    );
    let host = scene.shell(&script).start();
    ["READY=1\nSTATUS=1 loop running", "WATCHDOG=1", "WATCHDOG=1"].into_iter().for_each(hears);
    host.signal(Signal::HUP);
    ["RELOADING=1\nMONOTONIC_USEC=", "READY=1"].into_iter().for_each(hears);
    host.signal(Signal::TERM);
    hears("STOPPING=1");
    host.exits(0);
}

#[test]
fn the_systemd_unit_passes_verification() {
    let scene = scene();
    let unit = include_str!("../../deploy/wasm-iterate.service");
    scene
        .write("wasm-iterate.service", unit.replace("/usr/local/bin/wasm-iterate", env!("CARGO_BIN_EXE_wasm-iterate")));
    scene.shell("systemd-analyze verify ./wasm-iterate.service").exits(0).omits("wasm-iterate.service");
}

#[test]
fn the_first_signal_does_not_cut_short_a_drain_that_giving_up_began() {
    let toml = "graceful-shutdown-timeout = '2m'\n[defaults]\nplugin = PUPPET\non-give-up = 'exit'\n[loops.bad]\nargs = ['sleep 500', 'fatal no']\n[loops.slow]\nargs = ['until-stop', 'sleep 1500']";
    let scene = scene();
    let mut host = scene.loops("", toml).start();
    host.logs("draining");
    host.signal(Signal::TERM);
    assert_eq!(host.exits(1).outcomes(), ["fatal", "success"]);
}
