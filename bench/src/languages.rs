//! Python and JavaScript plugins, beside the same handlers on CPython and Node.

use std::time::SystemTime;

use harness::{Invocation, Postgres, Scene, Web, repository};

use crate::measure::{ROUNDS, against, in_turns, per_iteration, row, scene, time, wall_time};

struct Language {
    name: &'static str,
    handler: &'static str,
    /// Builds the project with what the handlers import.
    build: &'static str,
    peer: &'static str,
    native: &'static str,
}

const LANGUAGES: [Language; 2] = [
    Language {
        name: "python",
        handler: "app.py",
        build: "echo requests==2.34.2 > requirements.txt && $HOST build && .venv/bin/pip install 'psycopg[binary]==3.3.11'",
        peer: "CPython",
        native: "python/.venv/bin/python python/native.py",
    },
    Language {
        name: "js",
        handler: "handler.js",
        build: "npm pkg set dependencies.pg=8.23.1 && $HOST build",
        peer: "Node",
        native: "node js/native.js",
    },
];

pub fn run() {
    let (scene, web, postgres) = (scene(), Web::start(), Postgres::start());
    for language in &LANGUAGES {
        let Language { name, handler, build, peer, native } = language;
        wall_time(scene.shell(&format!("$HOST new {name} --lang {name} && $HOST build {name}")));
        starts(&scene, language);

        let handlers = repository().join("bench/handlers");
        wall_time(scene.shell(&format!("cd {name} && cp {handlers:?}/{handler} {handlers:?}/native.* . && {build}")));
        let grants = format!("--allow-http {0} --env URL={0} --postgres {1}", web.url, postgres.url());
        for (work, count) in [("empty", 200_000), ("request", 3000), ("query", 5000), ("json", 100)] {
            let ours = |n| {
                let flags = format!("--log-level warn --max-iterations {n} {grants}");
                scene.run(format!("{name}/{name}.wasm"), &flags).args(&["--", work])
            };
            let scale = if work == "empty" { 50 } else { 1 };
            let theirs = |n| {
                scene.shell(&format!("{native} {work} {n}")).env("URL", &web.url).env("DATABASE_URL", postgres.url())
            };
            let [ours, theirs] = in_turns([&|| per_iteration(count, ours), &|| per_iteration(count * scale, theirs)]);
            against(&format!("{name}: {work}"), ours, peer, theirs);
        }
    }
}

fn starts(scene: &Scene, Language { name, handler, .. }: &Language) {
    let plugin = format!("{name}/{name}.wasm");
    let run = || wall_time(scene.run(&plugin, "--max-iterations 1 --cache-dir cache"));
    let cold = run();
    let [cached, node] = in_turns([&run, &|| wall_time(Invocation(scene.program("node")).args(&["-e", ""]))]);
    let mut host = scene.run(&plugin, "--wait-time 1h --cache-dir cache").start();
    host.logs("iteration-success");
    row(
        &format!("{name}: start, one iteration and exit, cached"),
        format!("{}, in {} MiB at the peak", time(cached), host.gauge("VmHWM") / 1024),
        format!("{:.2}× Node's start ({}); {} when it is compiled first", cached / node, time(node), time(cold)),
    );
    host.drain();

    let mut host = scene.command(&format!("dev {name} --log-format json --wait-time 1h")).start();
    host.logs("iteration-success");
    let (source, mut host_share, mut whole) = (format!("{name}/{handler}"), f64::INFINITY, f64::INFINITY);
    for round in 0..ROUNDS {
        let saved = harness::now();
        scene.write(&source, scene.read(&source).replace("from run", &format!("{round} from run")));
        let printed = host.says(&format!("{round} from run")).time();
        let built = scene.path(&plugin).metadata().unwrap().modified().unwrap();
        let built = built.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs_f64();
        (host_share, whole) = (host_share.min(printed - built), whole.min(printed - saved));
    }
    host.drain();
    let compared = format!("{:.2}× that first start, of {} from the save", host_share / cold, time(whole));
    row(&format!("{name}: under dev, from the built plugin to its first line"), time(host_share), compared);
}
