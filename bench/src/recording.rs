//! What `record` adds to iterations that succeed, and how long scenarios take.

use harness::{Postgres, Web, guest};

use crate::measure::{against, best, in_turns, per_iteration, row, scene, time, wall_time};

pub fn run() {
    let (scene, web, postgres) = (scene(), Web::start(), Postgres::start());
    let grants = format!("--log-level warn --allow-http {} --postgres {}", web.url, postgres.url());
    let rows = "sql.quiet select n, 'row ' || n from generate_series(1, 1000) n";
    for (what, plugin, count, script) in [
        ("an empty iteration", "empty", 2_000_000, ""),
        ("a small request", "puppet", 10_000, &format!("http.quiet {}/", web.url)),
        ("a small query", "puppet", 10_000, "sql.quiet select 1"),
        ("a query of 1,000 rows", "puppet", 1000, rows),
    ] {
        let with = |flags: &str| {
            per_iteration(count, |n| {
                scene.run(guest(plugin), &format!("{grants} --max-iterations {n} {flags}")).args(&["--", script])
            })
        };
        let [recorded, plain] = in_turns([&|| with("--record kept"), &|| with("")]);
        against(&format!("{what}, with `record`"), recorded, "without", plain);
    }

    let script = [&format!("http.quiet {}/", web.url), "@1000 done", "retry no"];
    let keep = |flags: &str| {
        wall_time(scene.puppet(&format!("{grants} --max-failures 0 --log-level error {flags}"), &script)) / 1000.0
    };
    let [recorded, plain] = in_turns([&|| keep("--record kept"), &|| keep("")]);
    row("keeping a failure's recording, in a full folder", time(recorded - plain), "");

    for (what, settings, command) in [
        ("a week of runs, one a minute", "schedule = '* * * * *'", "state.bump runs"),
        ("a week of backoff", "", "retry no"),
    ] {
        scene.write("week.toml", format!("for = '7d'\n[settings]\nargs = ['{command}']\n{settings}"));
        let test = || scene.shell(&format!("$HOST test {:?} week.toml | grep 'of virtual time'", guest("puppet")));
        row(&format!("`test`: {what}"), time(best(|| wall_time(test()))), "the whole command");
    }
}
