//! Each feature at a usual size and at ten times that. Time should grow no faster than the job.

use std::time::Duration;

use harness::{Host, Postgres, Redis, Scene, Web, guest, repository};
use wasm_iterate::{HostSettings, LoopSettings, Next};

use crate::measure::{loop_tables, row, runtime, scene, time, timed, wall_time};

pub fn run() {
    scenarios();
    recordings();
    one_loop();
    many_loops();
    loops_with_servers();
    library();
}

/// `measure` gives a time for each of `steps`, in a new folder. It is the best of three.
fn grows<const N: usize>(steps: [&str; N], size: u32, measure: impl Fn(&Scene, u32) -> [f64; N]) {
    let [small, large] = [size, 10 * size].map(|size| {
        let rounds = (0..3).map(|_| measure(&scene(), size));
        rounds.reduce(|best, new| std::array::from_fn(|step| best[step].min(new[step]))).unwrap()
    });
    for ((what, small), large) in steps.iter().zip(small).zip(large) {
        let what = what.replace('N', &size.to_string());
        row(&what, time(small), format!("{:.1}× at ten times that ({})", large / small, time(large)));
    }
}

fn scenarios() {
    let test = |scene: &Scene, flags: &str, text: String| {
        scene.write("scenarios/s.toml", text);
        [wall_time(scene.command(&format!("test {} {flags}", guest("puppet").display())))]
    };
    grows(["`test` of N iterations"], 5000, |scene, n| {
        test(scene, "", format!("iterations = {n}\n[settings]\nargs = ['state.bump n', 'say {{i}}']"))
    });
    grows(["`test` of N answers"], 1000, |scene, n| {
        let answers: String = (1..=n).map(|i| format!("[[http]]\nrequest = 'GET https://a.test/{i}'\n")).collect();
        test(scene, "", format!("iterations = {n}\n[settings]\nargs = ['http.quiet https://a.test/{{i}}']\n{answers}"))
    });
    // Each point is a run of the whole scenario, so ten times the iterations are a hundred times the job.
    grows(["`--kill-everywhere` in N iterations"], 20, |scene, n| {
        test(scene, "--kill-everywhere", format!("iterations = {n}\n[settings]\nargs = ['state.bump n']"))
    });
}

fn recordings() {
    let (web, postgres) = (Web::start(), Postgres::start());
    let flags =
        format!("--allow-http {} --postgres {} --dir d --record kept --max-iterations 1", web.url, postgres.url());
    for (what, command) in [
        ("requests", format!("*N http.quiet {}/", web.url)),
        ("queries", "*N sql.quiet select 1".into()),
        ("keys", "state.scan N".into()),
        ("files", "file.list d".into()),
    ] {
        grows([&format!("recording N {what}"), &format!("`replay` of N {what}")], 500, |scene, n| {
            (0..n).for_each(|file| scene.write(&format!("d/{file}"), ""));
            let (script, mut file) = ([&command.replace('N', &n.to_string()), "retry no"], String::new());
            let recorded = timed(|| file = scene.puppet(&flags, &script).exits(1).failure().text("recording").into());
            [recorded, timed(|| drop(scene.command(&format!("replay {file}")).exits(1)))]
        });
    }
}

fn one_loop() {
    let iterations = |scene: &Scene, n, flags: &str| {
        [wall_time(scene.run(guest("empty"), &format!("--log-level warn --max-iterations {n} {flags}")))]
    };
    grows(["N iterations under a `rate`"], 100_000, |scene, n| iterations(scene, n, &format!("--rate {n}/1h")));
    grows(["a start with `wake-on` N folders"], 400, |scene, n| {
        (0..n).for_each(|folder| scene.write(&format!("d/{folder}/a"), ""));
        iterations(scene, 1, "--wake-on dir:d")
    });
    grows(["catching up N runs"], 100, |scene, n| {
        let toml =
            format!("[loops.a]\nplugin = EMPTY\nschedule = '* * * * * *'\ncatch-up = 'all'\nmax-iterations = {n}");
        let mut earlier = scene.loops("", &toml).with_clock(&format!("-{}", n + 2)).start();
        earlier.logs("run-ended");
        earlier.drain();
        [wall_time(scene.loops("", &toml))]
    });
    grows(["`state import` of N keys", "`state export` of N keys"], 10_000, |scene, n| {
        let entries: Vec<_> = (0..n).map(|key| format!(r#""{key}": "value""#)).collect();
        scene.write("state.json", format!(r#"{{"format": 1, "loops": {{"a": {{{}}}}}}}"#, entries.join(",")));
        ["state import state.json", "state export"].map(|command| wall_time(scene.command(command)))
    });
}

fn many_loops() {
    let steps = [
        "`check` of N scheduled loops",
        "their start",
        "`trigger`, to N recorded failures",
        "`status` of N loops",
        "`pause` of N loops",
        "`reload` of N edited loops",
        "their drain",
        "`runs --json` of N loops",
    ];
    grows(steps, 1000, |scene, n| {
        scene.write("token", "a secret that rotates");
        let toml = format!(
            "listen = '127.0.0.1:0'\n[defaults]\nplugin = PUPPET\nargs = ['fatal no']\nschedule = '0 0 1 1 *'\n\
             record = 'kept'\nallow-http = 'https://a.test'\n\
             http-headers = {{ 'https://a.test' = {{ Authorization = {{ file = 'token' }} }} }}\n{}",
            loop_tables(n)
        );
        let (run, command) = (scene.loops("", &toml), |command| wall_time(scene.command(command)));
        let (check, mut host) = (command("check loops.toml"), run.start());
        let start = each_logs(&mut host, n, "started");
        let trigger = command("trigger") + each_logs(&mut host, n, "run-ended");
        let (status, pause) = (command("status"), command("pause"));
        scene.write_loops(&toml.replace("fatal no", "fatal never"));
        let reload = command("reload");
        let drain = timed(|| drop(host.drain()));
        [check, start, trigger, status, pause, reload, drain, command("runs --json")]
    });
}

fn loops_with_servers() {
    let (postgres, redis) = (Postgres::start(), Redis::start());
    let start = |scene: &Scene, n, flags: &str, defaults: &str| {
        let toml = format!("[defaults]\nplugin = EMPTY\nwait-time = '1h'\n{defaults}\n{}", loop_tables(n));
        let mut host = scene.loops(flags, &toml).start();
        (each_logs(&mut host, n, "iteration-success"), host)
    };
    grows(["a notification that wakes N loops"], 1000, |scene, n| {
        let (_, mut host) = start(scene, n, "", &format!("postgres = '{}'\nwake-on = 'postgres:jobs'", postgres.url()));
        let sql = postgres.connect();
        [timed(|| drop(sql.run("notify jobs"))) + each_logs(&mut host, n, "iteration-success")]
    });
    for (server, fleet) in [
        ("Postgres", format!("--state-store {}", postgres.url())),
        ("Redis", format!("--redis {} --lease 2s", redis.url())),
    ] {
        grows([&format!("a start of N limited loops on {server}"), "their drain"], 200, |scene, n| {
            let (seconds, host) = start(scene, n, &fleet, "limit = 1");
            [seconds, timed(|| drop(host.drain()))]
        });
    }
}

fn each_logs(host: &mut Host, loops: u32, event: &str) -> f64 {
    timed(|| (0..loops).for_each(|_| drop(host.logs(event))))
}

fn library() {
    for (what, size, is_native) in [("native", 1000, true), ("plugin", 100, false)] {
        grows([&format!("the library: N {what} loops run 10 iterations")], size, |_, n| {
            let work = async {
                let settings = HostSettings::default().cache_dir(repository().join("target/test-cache"));
                let (host, mut all) = (wasm_iterate::Host::new(settings).unwrap(), Vec::new());
                for number in 0..n {
                    let settings = LoopSettings::new(format!("l{number}")).wait_time(Duration::ZERO).max_iterations(10);
                    let new_loop = if is_native {
                        host.native(settings, async |_| Ok(Next::Wait))
                    } else {
                        host.plugin(guest("empty"), settings).await
                    };
                    all.push(new_loop.unwrap().start());
                }
                for running in all {
                    running.ended().await;
                }
                host.shutdown().await;
            };
            [timed(|| runtime().block_on(work))]
        });
    }
}
