//! Projects of `wasm-iterate new` that last between test runs, since their tools take long to install.

use std::path::PathBuf;
use std::sync::OnceLock;

use harness::{Invocation, Log, Scene, repository};

use crate::support::scene;

/// Runs a command that builds or compiles an interpreter, which takes far longer than anything else.
#[track_caller]
pub fn slowly(invocation: Invocation, status: i32) -> Log {
    let mut host = invocation.start();
    host.process.patience *= 10;
    host.exits(status)
}

/// Makes a project anew, but with the tools and packages that the last one of that name had installed.
pub fn renewed(scene: &Scene, name: &str, language: &str) -> PathBuf {
    let folder = repository().join("target/projects").join(name);
    scene.command(&format!("new {name} --lang {language}")).exits(0).mentions("wasm-iterate build");
    let installed = "-name .venv -o -name build -o -name node_modules -o -name package-lock.json -o -name target";
    let script = format!(
        "set -e; mkdir -p {folder:?}; find {folder:?} -mindepth 1 -maxdepth 1 ! \\( {installed} \\) -exec rm -r {{}} +
         cp -a {name}/. {folder:?}"
    );
    scene.shell(&script).exits(0);
    folder
}

/// The plugin of `tests/scripted/python`, built once.
pub fn python() -> &'static PathBuf {
    static PLUGIN: OnceLock<PathBuf> = OnceLock::new();
    PLUGIN.get_or_init(|| scripted("python", r#"sed -i 's/^files = .*/files = ["greet*.txt"]/' pyproject.toml"#))
}

/// The plugin of `tests/scripted/js`, built once.
pub fn javascript() -> &'static PathBuf {
    static PLUGIN: OnceLock<PathBuf> = OnceLock::new();
    PLUGIN.get_or_init(|| scripted("js", "rm handler.js; npm pkg set dependencies.axios=1.23.0 dependencies.zod=4.7.3"))
}

fn scripted(language: &str, edit: &str) -> PathBuf {
    let scene = scene();
    let folder = renewed(&scene, &format!("scripted-{language}"), language);
    let sources = repository().join("tests/scripted").join(language);
    let script = format!("set -e; cd {folder:?}; cp -r {sources:?}/. .; {edit}; $HOST build");
    let plugin = PathBuf::from(slowly(scene.shell(&script), 0).text.lines().last().unwrap());
    slowly(scene.command("check").args(&[plugin.to_str().unwrap()]), 0);
    plugin
}
