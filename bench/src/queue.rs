//! The queue with jobs that do nothing, beside graphile-worker on the same Postgres.

use std::time::Duration;

use harness::{Host, Postgres, Scene, Sql, guest, repository};

use crate::measure::{quantile, row, scene, time, wall_time};

const SCHEMA: &str = include_str!("../../plugins/queue-worker/schema.sql");
const ROUNDS: usize = 3;
const SAMPLES: usize = 200;

struct Bench {
    scene: Scene,
    postgres: Postgres,
    sql: Sql,
}

/// Jobs a second, and the most memory in MiB.
type Run = (f64, f64);

pub fn run() {
    let postgres = Postgres::start();
    let bench = Bench { scene: scene(), sql: postgres.connect(), postgres };
    bench.sql.run(SCHEMA);
    // So that no run has to compile it.
    wall_time(bench.scene.command("check").args(&[&guest("consumer").to_string_lossy()]));
    let script = repository().join("bench/graphile.mjs");
    wall_time(bench.scene.shell(&format!("cp {script:?} . && npm install --silent graphile-worker@0.18 pg@8")));

    for (what, mode, jobs, batch, lanes) in
        [("one at a time", "plain", 20_000, 1, 12), ("in batches of 500", "batched", 100_000, 500, 4)]
    {
        let rounds: Vec<_> =
            (0..ROUNDS).map(|_| (bench.ours(jobs, batch, lanes), bench.graphile(mode, jobs))).collect();
        let (ours, theirs) = (fastest(rounds.iter().map(|round| round.0)), fastest(rounds.iter().map(|round| round.1)));
        let compare = |what: &str, figure: Run, name: &str, other: Run| {
            row(
                what,
                format!("{:.0} a second", figure.0),
                format!("{:.2}× {name} ({:.0})", figure.0 / other.0, other.0),
            );
        };
        compare(&format!("jobs {what}"), ours, "graphile-worker", theirs);
        row("its memory", format!("{:.0} MiB", ours.1), format!("{:.2}× ({:.0} MiB)", ours.1 / theirs.1, theirs.1));
        compare("with ten times the backlog", bench.ours(10 * jobs, batch, lanes), "the first", ours);
        bench.sql.run(
            "insert into jobs (payload, run_at, dead_at)
             select '{}', now() + '1 day', case when n % 2 = 0 then now() end from generate_series(1, 1000000) as n",
        );
        let beside = fastest((0..ROUNDS).map(|_| bench.ours(jobs, batch, lanes)));
        compare("beside a million delayed and dead jobs", beside, "the first", ours);
        bench.sql.run("truncate jobs");
    }

    let (ours, theirs) = (bench.latency(), bench.graphile("latency", SAMPLES).0 / 1e3);
    row(
        "from insert to handler, median",
        time(ours),
        format!("{:.2}× graphile-worker ({})", ours / theirs, time(theirs)),
    );
}

fn fastest(runs: impl Iterator<Item = Run>) -> Run {
    runs.max_by(|one, other| one.0.total_cmp(&other.0)).unwrap()
}

impl Bench {
    fn consumer(&self, flags: &str, batch: usize) -> Host {
        let flags = format!("--postgres {} --wake-on postgres:jobs --wait-time 1h {flags}", self.postgres.url());
        self.scene.run(guest("consumer"), &flags).args(&["--", &batch.to_string()]).start()
    }

    /// From before the host starts, to the last job's handler.
    fn ours(&self, jobs: usize, batch: usize, lanes: usize) -> Run {
        self.sql.run(&format!("insert into jobs (payload) select json_build_object('id', generate_series(2, {jobs}))"));
        self.sql.run(r#"insert into jobs (payload) values ('"last"')"#);
        self.sql.run("vacuum analyze");
        let start = harness::now();
        let mut host = self.consumer(&format!("--concurrency {lanes} --log-level warn"), batch);
        host.process.patience *= 10;
        let (end, memory) = (host.says("last").time(), host.gauge("VmHWM"));
        host.drain();
        assert_eq!(self.sql.run("select count(*) from jobs where run_at < now() + '1 hour'"), "0");
        (jobs as f64 / (end - start), memory as f64 / 1024.0)
    }

    fn graphile(&self, mode: &str, count: usize) -> Run {
        let peak = "data:text/javascript,process.on('exit',()=>console.log(process.resourceUsage().maxRSS))";
        let mut node = self.scene.program("node");
        node.args(["--import", peak, "graphile.mjs", &self.postgres.url(), mode, &count.to_string()]);
        let printed = harness::output(&mut node);
        let numbers: Vec<f64> = printed.split_whitespace().map(|number| number.parse().unwrap()).collect();
        (numbers[0], numbers[1] / 1024.0)
    }

    fn latency(&self) -> f64 {
        let mut host = self.consumer("--concurrency 4 --log-level warn", 1);
        let sample = |_| {
            std::thread::sleep(Duration::from_millis(15));
            let sent = harness::now();
            self.sql.run(r#"insert into jobs (payload) values ('"started"')"#);
            host.says("started").time() - sent
        };
        quantile((0..SAMPLES).map(sample).collect(), 0.5)
    }
}
