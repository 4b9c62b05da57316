//! Granted folders that change while a loop runs.

use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::support::scene;

#[test]
fn each_iteration_sees_what_the_path_names_now() {
    let scene = scene();
    scene.write("spool/name", "first");
    scene.write("elsewhere/name", "third");
    scene.write("data/name", "private");
    let mut host = scene
        .puppet("--dir spool --data-dir data --wait-time 10ms --max-failures 0", &["file.read spool/name"])
        .start();
    host.says("first");
    scene.shell("mv spool old && mkdir spool && printf second > spool/name").exits(0);
    host.says("second");
    scene.shell("rm -r spool && ln -s elsewhere spool").exits(0);
    host.says("third");
    scene.shell("ln -sfn data spool").exits(0);
    host.says("now overlaps data-dir");
    assert!(!host.drain().output().contains(&"private"));
}

#[test]
fn a_link_that_the_plugin_could_have_made_does_not_widen_its_grant() {
    let scene = scene();
    scene.write("work/inbox/name", "mine");
    scene.write("elsewhere/name", "theirs");
    let flags = "--dir work::work::rw --dir work/inbox::inbox --wait-time 10ms --max-failures 0";
    let mut host = scene.puppet(flags, &["file.read inbox/name"]).start();
    host.says("mine");
    scene.shell("rm -r work/inbox && ln -s ../elsewhere work/inbox").exits(0);
    host.says("can make links");
    assert!(!host.drain().output().contains(&"theirs"));
}

#[test]
fn a_link_that_comes_and_goes_is_never_followed() {
    let scene = scene();
    scene.write("work/inbox/name", "mine");
    scene.write("elsewhere/name", "theirs");
    let (inbox, link) = (scene.path("work/inbox"), scene.path("work/link"));
    std::os::unix::fs::symlink("../elsewhere", &link).unwrap();
    let flags = "--dir work::work::rw --dir work/inbox::inbox --instance fresh --wait-time 0 \
                 --wait-time-after-fail 0 --max-failures 0 --max-iterations 3000";
    let mut host = scene.puppet(flags, &["file.read inbox/name"]).start();
    host.says("mine");
    let is_over = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                renameat_with(CWD, &inbox, CWD, &link, RenameFlags::EXCHANGE).unwrap();
            }
        });
        host.process.wait();
        is_over.store(true, Ordering::Relaxed);
    });
    let log = host.log();
    assert!(log.text.contains("can make links") && !log.output().contains(&"theirs"));
}

#[test]
fn a_name_that_is_not_utf8_hides_nothing_else() {
    let scene = scene();
    scene.shell(r#"mkdir spool && touch -d 2001-01-01 spool/a spool/z "spool/$(printf 'caf\351')""#).exits(0);
    let flags = "--dir spool::/data::rw --env MAX_AGE=1d --max-iterations 2";
    let log = scene.run(harness::guest("prune_files"), flags).exits(0);
    assert_eq!(log.text.matches("not UTF-8").count(), 1);
    assert_eq!(std::fs::read_dir(scene.path("spool")).unwrap().count(), 1);
}
