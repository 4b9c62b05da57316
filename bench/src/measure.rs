//! Taking and printing measurements. Times are seconds.

use std::process::{Command, Stdio};
use std::time::Instant;

use harness::{Invocation, Scene, output, repository};

pub const ROUNDS: usize = 5;

pub fn scene() -> Scene {
    Scene::new(std::env::current_exe().unwrap().with_file_name("wasm-iterate"))
}

pub fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub fn best(mut measure: impl FnMut() -> f64) -> f64 {
    (0..ROUNDS).map(|_| measure()).fold(f64::INFINITY, f64::min)
}

/// The best of each measurement, taken in turns so that a noisy spell falls on all of them.
pub fn in_turns<T: Copy + PartialOrd, const N: usize>(measures: [&dyn Fn() -> T; N]) -> [T; N] {
    let rounds = (0..ROUNDS).map(|_| measures.map(|measure| measure()));
    let better =
        |best: [T; N], new: [T; N]| std::array::from_fn(|at| if new[at] < best[at] { new[at] } else { best[at] });
    rounds.reduce(better).unwrap()
}

pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

/// How long a command takes, with its log going to a file.
pub fn wall_time(mut invocation: Invocation) -> f64 {
    let command = invocation.0.stdout(Stdio::null()).stderr(tempfile::tempfile().unwrap());
    timed(|| assert!(command.status().unwrap().success(), "{command:?}"))
}

/// What one iteration adds to a command that is given a number of them.
pub fn per_iteration(iterations: u32, command: impl Fn(u32) -> Invocation) -> f64 {
    let fixed = wall_time(command(1)).min(wall_time(command(1)));
    (wall_time(command(iterations + 1)) - fixed) / f64::from(iterations)
}

pub fn time(seconds: f64) -> String {
    match seconds.abs() {
        ..1e-6 => format!("{:.0} ns", seconds * 1e9),
        ..1e-3 => format!("{:.2} µs", seconds * 1e6),
        ..1.0 => format!("{:.2} ms", seconds * 1e3),
        _ => format!("{seconds:.2} s"),
    }
}

pub fn row(what: &str, figure: impl std::fmt::Display, compared: impl std::fmt::Display) {
    println!("| {what} | {figure} | {compared} |");
}

/// A time, and how many times as long it is as another.
pub fn against(what: &str, ours: f64, name: &str, theirs: f64) {
    row(what, time(ours), format!("{:.2}× {name} ({})", ours / theirs, time(theirs)));
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Runtime::new().unwrap()
}

/// Loops that take all their settings from `[defaults]`.
pub fn loop_tables(count: u32) -> String {
    (0..count).map(|number| format!("[loops.l{number}]\n")).collect()
}

/// The times that `bench/extism` prints, if `make bench` has built it.
pub fn extism(measurement: &str) -> Option<Vec<f64>> {
    let peer = Some(repository().join("target/extism/release/extism-peer")).filter(|peer| peer.exists())?;
    Some(output(Command::new(peer).arg(measurement)).split_whitespace().map(|time| time.parse().unwrap()).collect())
}
