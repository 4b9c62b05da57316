//! Secrets in files that go missing or stall.

use harness::{Signal, Web};

use crate::support::scene;

#[test]
fn the_last_value_stands_with_one_warning_while_a_file_is_a_pipe_or_gone() {
    let (scene, web) = (scene(), Web::start());
    scene.write("token", "one");
    scene.write("url", format!("{}/ping", web.url));
    let toml = "[loops.a]\nplugin = PUPPET\nwait-time = '20ms'\nargs = ['env']\nenv = { T = { file = 'token' } }\n\
                heartbeat-url = { file = 'url' }\nheartbeat-interval = 0";
    let mut host = scene.loops("", toml).start();
    host.says("T=one");
    scene.shell("mkfifo a b && mv a token && mv b url").exits(0);
    let mut unwarned = vec!["in token", "in url"];
    while !unwarned.is_empty() {
        let warning = host.says("so its last value stands: it is not a regular file");
        unwarned.retain(|file| !warning.text("message").contains(file));
    }
    drop(web.requests());
    web.hit("/ping");
    (0..30).for_each(|_| drop(host.says("T=one")));

    scene.write("token", "two");
    host.says("T=two");
    std::fs::remove_file(scene.path("token")).unwrap();
    host.says("so its last value stands: No such file");
    host.says("T=two");
    assert_eq!(host.drain().omits("iteration-failure").text.matches("its last value stands").count(), 3);
}

#[test]
fn the_first_iteration_after_a_long_wait_has_the_new_value() {
    let scene = scene();
    scene.write("token", "one");
    let toml = "[loops.a]\nplugin = PUPPET\nwait-time = '2s'\nargs = ['env']\nenv = { T = { file = 'token' } }";
    let mut host = scene.loops("", toml).start();
    host.says("T=one");
    scene.write("token", "two");
    assert_eq!(host.logs("output")["message"], "T=two");
}

#[test]
fn a_signal_is_obeyed_while_a_start_or_a_reload_waits_for_a_file() {
    let (scene, toml) = (scene(), "[loops.a]\nplugin = EMPTY\nwait-time = '20ms'\nenv = { T = { file = 'token' } }");
    // Opening a pipe to write returns once the host has opened it to read, and the host then waits for its end.
    let reached = || std::fs::File::options().write(true).open(scene.path("token")).unwrap();
    scene.write("token", "one");
    let mut host = scene.loops("", toml).start();
    host.logs("iteration-success");
    scene.shell("mkfifo pipe && mv pipe token").exits(0);
    let _open = std::fs::File::options().read(true).write(true).open(scene.path("token")).unwrap();
    host.signal(Signal::HUP);
    assert!(host.logs("reload-rejected").text("message").contains("stalled mount"));
    host.signal(Signal::HUP);
    host.succeeds_anew("a");
    host.drain();

    scene.shell("mkfifo pipe && mv pipe token").exits(0);
    let host = scene.loops("", toml).start();
    let _open = reached();
    host.drain();
}
