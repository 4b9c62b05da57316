//! `wasm-iterate new`, in each language, built with the steps that it prints.

use harness::{Invocation, Scene, Web, repository};

use crate::support::scene;

/// Makes a project, and replaces `old` in one of its files with `new`.
fn project(scene: &Scene, language: &str, file: &str, (old, new): (&str, &str)) {
    scene.command(&format!("new my-job --lang {language}")).exits(0).mentions("wasm-iterate run");
    let source = scene.read(&format!("my-job/{file}"));
    assert!(source.contains(old));
    scene.write(&format!("my-job/{file}"), source.replacen(old, new, 1));
}

/// A script in the project, with the tools that `make setup` installed.
fn inside(scene: &Scene, script: &str) -> Invocation {
    let root = repository().display();
    scene.shell(&format!(
        "set -e; cd my-job; PATH={root}/target/tools/bin:{root}/tests/tools/node_modules/.bin:$PATH; {script}"
    ))
}

/// Expects a handler that fetches `URL` in its first iteration, throws in its second and spins in its third.
fn behaves(scene: &Scene) {
    let web = Web::start();
    let flags = format!("--allow-http {0} --env URL={0}/page --watchdog 2s --max-iterations 4", web.url);
    let mut host = scene.run("my-job/my-job.wasm", &flags).start();
    host.process.patience *= 10;
    let log = host.exits(0);
    assert_eq!(
        log.mentions("fetched 200 ping").mentions("on purpose").mentions("hello from run 2").outcomes(),
        ["success", "error", "watchdog", "success"]
    );
}

#[test]
fn rust() {
    let scene = scene();
    scene.command("new my-job").exits(0);
    scene.command("new my-job").exits(2).mentions("already exists");
    let target = repository().join("target/scaffold");
    let mut build = inside(&scene, "cargo test --quiet --lib; cargo build --quiet --release --target wasm32-wasip2")
        .env("CARGO_TARGET_DIR", &target)
        .start();
    build.process.patience *= 10;
    build.exits(0).mentions("1 passed").omits("warning");
    let log = scene.run(target.join("wasm32-wasip2/release/my_job.wasm"), "--max-iterations 2").exits(0);
    assert_eq!(log.output(), ["hello from run 1", "hello from run 2"]);
}

#[test]
fn python() {
    let scene = scene();
    let misbehave = r#"
    if ctx.iteration == 1:
        response = web.request("POST", os.getenv("URL") or "", body=b"ping")
        print("fetched", response.status, response.body.decode(), flush=True)
    if ctx.iteration == 2:
        raise ValueError("on purpose")
    while ctx.iteration == 3:
        pass
    runs = "#;
    project(&scene, "python", "app.py", ("\n    runs = ", misbehave));
    scene.write("my-job/app.py", scene.read("my-job/app.py").replace("import traceback", "import os, traceback"));
    inside(&scene, "python3 -m unittest; componentize-py -d wit -w handler componentize app -o my-job.wasm").exits(0);
    behaves(&scene);
}

#[test]
fn javascript() {
    let scene = scene();
    let misbehave = r#"if (context.iteration === 1n) {
    const url = getEnvironment().find(([name]) => name === "URL")[1];
    const response = await fetch(url, { method: "POST", body: "ping" });
    console.log(`fetched ${response.status} ${await response.text()}`);
  }
  if (context.iteration === 2n) throw new Error("on purpose");
  while (context.iteration === 3n);
  const runs = "#;
    project(&scene, "js", "handler.js", ("const runs = ", misbehave));
    scene.write(
        "my-job/handler.js",
        format!("import {{ getEnvironment }} from 'wasi:cli/environment@0.2.0';\n{}", scene.read("my-job/handler.js")),
    );
    let mut build = inside(&scene, "npm test; npm run build").start();
    build.process.patience *= 10;
    build.exits(0);
    behaves(&scene);
}
