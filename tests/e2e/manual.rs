//! The examples that the manual shows.

use std::fs;
use std::path::{Path, PathBuf};

use harness::{Postgres, Web, guest, repository};

use crate::projects::{renewed, slowly};
use crate::support::scene;

pub fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| repository().join(name)));
    paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn blocks(language: &str) -> Vec<String> {
    let of_page = |(_, text): (_, String)| {
        text.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
            .collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(of_page).collect()
}

fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap().to_lowercase();
    let headings = text.lines().filter_map(|line| line.strip_prefix('#')).map(|line| line.trim_matches(['#', ' ']));
    headings.map(|heading| heading.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")).collect()
}

#[test]
fn every_link_leads_somewhere() {
    for (path, text) in pages() {
        let targets =
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|target| !target.contains("://"));
        for target in targets {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_there = file.exists() && (anchor.is_empty() || anchors(&file).iter().any(|known| known == anchor));
            assert!(is_there, "{path:?} links to {target}");
        }
    }
}

#[test]
fn every_toml_example_passes_check() {
    let manifest = include_str!("../../deploy/kubernetes.yml");
    let in_manifest = manifest.split("loops.toml: |").nth(1).unwrap().split("---").next().unwrap();
    let in_manifest = in_manifest
        .replace("/run/secrets/wasm-iterate/", "")
        .replace("oci://registry.example.com/loops/sql-job:stable", "sql-job.wasm");
    let examples: Vec<_> = blocks("toml").into_iter().filter(|block| !block.contains("[expect]")).collect();
    assert!(examples.len() >= 2);
    for example in examples.into_iter().chain([in_manifest]) {
        let scene = scene();
        for plugin in example.split('"').filter(|part| part.ends_with(".wasm")) {
            scene.write(plugin, fs::read(guest("empty")).unwrap());
        }
        [("database-url", "postgres://localhost"), ("token", "x"), ("inbox/first", "")]
            .into_iter()
            .for_each(|(name, value)| scene.write(name, value));
        scene.write("loops.toml", &example);
        scene
            .command("check loops.toml")
            .env("DATABASE_URL", "postgres://localhost")
            .env("HEARTBEAT_URL", "http://localhost")
            .exits(0);
    }
}

#[test]
fn every_rust_handler_builds() {
    let (scene, target) = (scene(), repository().join("target/scaffold"));
    scene.command("new manual").exits(0);
    let handlers = blocks("rust").into_iter().filter(|block| block.contains("handler!"));
    for handler in handlers {
        scene.write("manual/src/lib.rs", handler);
        let mut build = scene
            .shell("cd manual && cargo build --quiet --release --target wasm32-wasip2")
            .env("CARGO_TARGET_DIR", &target)
            .start();
        build.process.patience *= 10;
        build.exits(0).omits("warning");
    }
}

/// The page's first example is a handler, and its second a test of that.
fn example_works(language: &str, files: [&str; 2], before: &str, test: &str) {
    let (scene, web, postgres) = (scene(), Web::start(), Postgres::start());
    let project = renewed(&scene, &format!("manual-{language}"), language);
    files.iter().zip(blocks(language)).for_each(|(file, code)| fs::write(project.join(file), code).unwrap());
    slowly(scene.shell(&format!("set -e; cd {project:?}; {before}; $HOST build; {test}")), 0);

    let sql = postgres.connect();
    sql.run("create table orders (id int primary key, total numeric)");
    web.answer("/?after=0", 200, &[], r#"[{"id": 7, "total": "1.50"}]"#);
    web.answer("/?after=7", 200, &[], "[]");
    let flags = format!("--allow-http {0} --env URL={0}/ --postgres {1} --max-iterations 2", web.url, postgres.url());
    let log = slowly(scene.run(project.join(format!("manual-{language}.wasm")), &flags), 0);
    assert_eq!((log.outcomes(), sql.run("select total from orders")), (vec!["success"; 2], "1.50".into()));
}

#[test]
fn the_python_example_passes_its_test_and_runs() {
    example_works("python", ["app.py", "test_app.py"], "echo requests==2.34.2 > requirements.txt", ".venv/bin/pytest");
}

#[test]
fn the_javascript_example_passes_its_test_and_runs() {
    example_works("js", ["handler.js", "handler.test.js"], "true", "node --test");
}
