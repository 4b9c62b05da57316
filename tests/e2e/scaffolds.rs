//! `new`, `build` and `dev`, in each language.

use std::path::Path;

use harness::{Invocation, Scene, Web, repository};

use crate::projects::{renewed, slowly};
use crate::support::scene;

fn inside(scene: &Scene, project: &Path, script: &str) -> Invocation {
    scene.shell(&format!("set -e; cd {project:?}; {script}"))
}

fn edit(file: &Path, old: &str, new: &str) {
    let source = std::fs::read_to_string(file).unwrap();
    assert!(source.contains(old));
    let draft = file.with_extension("draft");
    std::fs::write(&draft, source.replacen(old, new, 1)).unwrap();
    std::fs::rename(draft, file).unwrap();
}

/// Follows the README, and then saves changes under `dev`. `mistake` gives the handler a type error.
fn scaffold_works(language: &str, test: &str, source: &str, mistake: (&str, &str), error: &str) {
    let scene = scene();
    let project = renewed(&scene, &format!("my-{language}"), language);
    let source = project.join(source);
    let log = slowly(inside(&scene, &project, &format!("$HOST build > ../{language}.path; {test}")), 0);
    log.omits("warning");
    let plugin = std::fs::read_to_string(project.with_file_name(format!("{language}.path"))).unwrap();
    let log = slowly(scene.run(plugin.strip_suffix('\n').unwrap(), "--max-iterations 2"), 0);
    assert_eq!(log.output(), ["hello from run 1", "hello from run 2"]);
    slowly(inside(&scene, &project, &format!("$HOST test --kill-everywhere {plugin}")), 0).mentions("1 passed");

    edit(&source, mistake.0, mistake.1);
    slowly(inside(&scene, &project, "$HOST build"), 1).mentions(error);

    let mut host = scene.command("dev --log-format json --wait-time 1h").args(&[project.to_str().unwrap()]).start();
    host.process.patience *= 10;
    host.process.says("waiting for the next save");
    edit(&source, mistake.1, mistake.0);
    host.says("hello from run 3");
    edit(&source, mistake.0, mistake.1);
    host.process.says(error);
    host.process.says("the last good build goes on running");
    let broken = std::fs::read_to_string(&source).unwrap();
    edit(&source, &broken, &broken.replace("hello", "goodbye").replace(mistake.1, mistake.0));
    host.says("goodbye from run 4");
    assert_eq!(host.drain().all("reloaded").len(), 1);
}

#[test]
fn rust() {
    let mistake = ("touch_watchdog()", "touch_watchdog(1)");
    scaffold_works("rust", "cargo test --quiet --lib", "src/lib.rs", mistake, "src/lib.rs:7");
}

#[test]
fn python() {
    let mistake = ("touch_watchdog()", "touch_watchdog(1)");
    scaffold_works("python", ".venv/bin/pytest", "app.py", mistake, "app.py:8: error");
}

#[test]
fn javascript() {
    let mistake = ("touchWatchdog()", "touchWatchdog(1)");
    scaffold_works("js", "node --test", "handler.js", mistake, "handler.js(11,");
}

#[test]
fn under_dev_a_save_restarts_a_loop_that_has_ended_and_is_never_rolled_back() {
    let scene = scene();
    let project = renewed(&scene, "ending", "rust");
    let source = project.join("src/lib.rs");
    edit(&source, "Ok(Next::Wait)", "Ok(Next::Done)");
    let mut host = scene.command("dev --log-format json --max-failures 1").args(&[project.to_str().unwrap()]).start();
    host.process.patience *= 10;
    host.logs("stopped");
    edit(&source, "Ok(Next::Done)", r#"if runs > 0 { Err("on purpose".into()) } else { Ok(Next::Now) }"#);
    host.logs("gave-up");
    edit(&source, "on purpose", "once more");
    host.says("once more");
    host.signal(harness::Signal::TERM);
    host.process.wait();
    assert!(host.log().all("rolled-back").is_empty());
}

#[test]
fn a_build_names_what_is_wrong_with_a_project() {
    let scene = scene();
    scene.command("build").exits(2).mentions("wasm-iterate new");
    let project = renewed(&scene, "faulty", "python");
    scene.command("new faulty").exits(2).mentions("already exists");
    scene.command("dev faulty --watchdog soon").exits(2).mentions("--watchdog");
    for (source, error) in [
        ("import os\nimport requests\ndef run(context): pass", "app.py:2: cannot import requests"),
        ("def main(): pass", "app.py has no handler"),
    ] {
        std::fs::write(project.join("app.py"), source).unwrap();
        slowly(inside(&scene, &project, "$HOST build"), 1).mentions(error).omits("Traceback");
    }
}

/// Builds a project that the first release made, and runs it on `URL`.
fn released_project(language: &str, flags: &str) -> harness::Log {
    let (scene, web) = (scene(), Web::start());
    let (sources, project) = (repository().join("tests/released").join(language), repository().join("target/projects"));
    let (frozen, project) = (repository().join("tests/guests/wit-0-1-0/wit"), project.join(format!("old-{language}")));
    let script = format!(
        "set -e; mkdir -p {project:?}; cd {project:?}; cp -r {sources:?}/. .; mkdir -p wit/deps
         cp {frozen:?}/plugin.wit {frozen:?}/deps/* wit/deps; $HOST build"
    );
    let plugin = slowly(scene.shell(&script), 0).text.lines().last().unwrap().to_owned();
    slowly(scene.run(plugin, &format!("--allow-http {0} --env URL={0} --max-failures 1 {flags}", web.url)), 0)
}

#[test]
fn a_python_project_on_raw_bindings_builds_and_runs() {
    assert_eq!(released_project("python", "--max-iterations 2").output(), ["run 1", "run 2"]);
}

#[test]
fn a_javascript_project_on_the_engines_own_fetch_never_runs_out_of_handles() {
    assert_eq!(released_project("js", "--max-iterations 700").outcomes(), ["success"; 700]);
}
