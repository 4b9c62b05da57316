//! No loop can use up the threads or the memory that the others need.

use harness::Postgres;

use crate::support::scene;

#[test]
fn a_loop_strands_only_its_own_share_of_threads() {
    let scene = scene();
    scene.write("data/plain", "fine");
    scene.shell("mkfifo data/pipe").exits(0);
    let stuck =
        |name| format!("[loops.{name}]\nconcurrency = 80\nwatchdog = '500ms'\nargs = ['file.read data/pipe']\n");
    let toml = format!(
        "[defaults]\nplugin = PUPPET\ndir = ['data']\nwait-time = '100ms'\nwait-time-after-fail = 0\nmax-failures = 0\n\
         [loops.reader]\nargs = ['file.read data/plain']\n{}",
        ["a", "b", "c", "d"].map(stuck).concat()
    );
    let mut host = scene.loops("", &toml).start();
    for name in ["a", "b", "c", "d"] {
        host.until(|record| {
            record["loop"] == name && record.text("message").contains("its share of the host's threads")
        });
    }
    (0..10).for_each(|_| host.succeeds_anew("reader"));
    // That is more than Tokio's default for a whole process, and at most 64 and two for each lane of each loop.
    assert!((512..4 * (64 + 2 * 80 + 20)).contains(&host.gauge("Threads")), "{}", host.gauge("Threads"));

    // A writer lets the calls return.
    scene
        .shell("mv data/pipe pipe && cp data/plain data/pipe && while timeout 1 sh -c ': > pipe'; do :; done")
        .exits(0);
    host.succeeds_anew("a");
}

#[test]
fn unread_results_are_bounded_in_proportion_to_max_memory() {
    let (scene, postgres) = (scene(), Postgres::start());
    let script =
        ["sql.hoard select repeat('x', 30000000)", "sql.quiet select repeat('x', 20000000)", "say read", "until-stop"];
    let mut host = scene.puppet(&format!("--postgres {} --max-memory 128MiB", postgres.url()), &script).start();
    host.says("wait for results before starting more, or raise max-memory");
    host.says("read");
    assert!(host.gauge("VmHWM") < 600 << 10, "{} KiB", host.gauge("VmHWM"));
}

#[test]
fn a_short_array_text_cannot_stand_for_gigabytes_of_values() {
    let (scene, postgres) = (scene(), Postgres::start());
    let script =
        ["try sql.quiet select array_fill(1, array[2000000])", "sql.quiet select array_fill(1, array[100000])", "done"];
    scene.puppet(&format!("--postgres {}", postgres.url()), &script).exits(0).mentions("larger than 32MiB");
}
