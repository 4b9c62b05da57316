//! Runs every command line of the manual, page by page and in order, as a reader would.

use std::fs;
use std::path::{Path, PathBuf};

use harness::{Host, Invocation, Scene, Signal, guest, repository};

use crate::manual::pages;
use crate::projects::slowly;
use crate::shipping::Registry;
use crate::support::scene;

/// These build and test the repository, which `.ci/run` does.
const NOT_RUN: [&str; 2] = ["make ", "cargo install "];

struct Reader {
    scene: Scene,
    folder: PathBuf,
    /// What a reader would put in the place of the manual's examples.
    own_words: Vec<(&'static str, String)>,
    /// The latest command that runs until it is stopped.
    host: Option<Host>,
}

macro_rules! pages {
    ($($test:ident: $page:literal $set_up:expr,)+) => {
        const PAGES: &[&str] = &[$($page),+];
        $(#[test] fn $test() {
            let scene = scene();
            let own_words = vec![("127.0.0.1:9464", "127.0.0.1:0".into())];
            let mut reader = Reader { folder: scene.path(""), scene, own_words, host: None };
            let set_up: fn(&mut Reader) -> _ = $set_up;
            let _servers = set_up(&mut reader);
            reader.follow($page);
        })+
    };
}

pages! {
    readme: "README.md" |reader| reader.has_poller(),
    start: "docs/start.md" |_| (),
    recording: "docs/recording.md" |reader| (reader.has_poller(), reader.has_plugin("mended.wasm", "empty")),
    testing: "docs/testing.md" |reader| {
        reader.has_poller();
        let example = first_toml("docs/testing.md");
        ["scenarios/example.toml", "outage.toml"].map(|name| reader.scene.write(name, &example))
    },
    capabilities: "docs/capabilities.md" |reader| reader.scene.command("state set poller cursor 1").exits(0),
    loops: "docs/loops.md" |reader| reader.has_plugin("reaper.wasm", "empty"),
    plugins: "docs/plugins.md" |reader| {
        reader.has_plugin("prune_files.wasm", "prune-files");
        reader.scene.write("reports/old", "");
        reader.own_words.push(("/var/spool/reports", "reports".into()));
    },
    service: "docs/service.md" |reader| {
        reader.has_plugin("sql-job.wasm", "empty");
        reader.has_plugin("report.wasm", "empty");
        reader.scene.write("token", "x");
        reader.write("loops.toml", &first_toml("docs/service.md"));
    },
    observing: "docs/observing.md" |reader| reader.runs("[loops.reaper]\nplugin = EMPTY"),
    schedules: "docs/schedules.md" |reader| reader.runs("[loops.nightly]\nplugin = EMPTY\nschedule = '30 2 * * *'"),
    shipping: "docs/shipping.md" |reader| {
        reader.has_plugin("job.wasm", "empty");
        let registry = Registry::start(&reader.scene, "");
        reader.own_words.extend([("registry.example.com", registry.address.clone()), ("-G", "-G -W".into())]);
        registry
    },
}

#[test]
fn every_page_with_a_command_is_followed() {
    for (path, _) in pages().into_iter().filter(|(_, text)| text.contains("```sh")) {
        assert!(PAGES.iter().any(|page| path.ends_with(page)), "{path:?}");
    }
}

fn text_of(page: &str) -> String {
    fs::read_to_string(repository().join(page)).unwrap()
}

fn first_toml(page: &str) -> String {
    text_of(page).split("```").find_map(|block| block.strip_prefix("toml\n")).unwrap().into()
}

impl Reader {
    fn has_plugin(&self, name: &str, built_from: &str) {
        self.scene.write(name, fs::read(guest(built_from)).unwrap());
    }

    /// With no `URL` it fails.
    fn has_poller(&self) {
        self.has_plugin("poller.wasm", "api-poller");
        fs::create_dir(self.scene.path("scenarios")).unwrap();
    }

    fn runs(&mut self, toml: &str) {
        let mut host = self.scene.loops("--listen 127.0.0.1:0", toml).start();
        host.logs("started");
        self.host = Some(host);
    }

    /// A block of code is typed in if it is `sh`, and saved if the sentence before it says where to put it.
    fn follow(mut self, page: &str) {
        let text = text_of(page);
        for [prose, block] in text.split("```").collect::<Vec<_>>().as_chunks().0 {
            let (language, code) = block.split_once('\n').unwrap();
            if let Some((_, place)) = prose.split_once("Put this in") {
                self.write(place.split('`').nth(1).unwrap(), code);
            } else if language == "sh" {
                let lines = code.lines().filter(|line| !NOT_RUN.iter().any(|start| line.starts_with(start)));
                lines.for_each(|line| self.enter(line));
            }
        }
        self.stop_host();
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.join(name), self.in_own_words(text)).unwrap();
    }

    fn in_own_words(&self, text: &str) -> String {
        self.own_words.iter().fold(text.into(), |text, (example, own)| text.replace(example, own))
    }

    fn enter(&mut self, line: &str) {
        let (command, comment) = line.split_once(" # ").unwrap_or((line, ""));
        let mut command = self.in_own_words(command);
        if command.contains("FILE.toml") {
            let recording = fs::read_dir(self.folder.join("failures")).unwrap().next().unwrap().unwrap();
            command = command.replace("FILE.toml", recording.file_name().to_str().unwrap());
        }
        match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["cd", project] => {
                self.folder.push(project);
                // What Cargo builds is kept between test runs.
                let target = repository().join("target/scaffold");
                fs::create_dir_all(&target).unwrap();
                std::os::unix::fs::symlink(target, self.folder.join("target")).unwrap();
            }
            ["wasm-iterate", "run" | "dev", ..] if !command.contains("--once") => {
                self.stop_host();
                let mut host = self.shell(&format!("exec {command}")).start();
                host.process.patience *= 10;
                let end = host.until(|record| record.is("iteration-success") || record.is("iteration-failure"));
                assert_eq!(end.is("iteration-failure"), command.contains("poller"), "{line}: {end:?}");
                self.host = Some(host);
            }
            _ => drop(slowly(self.shell(&command), comment.starts_with("fails").into())),
        }
        if command.starts_with("echo ") {
            self.host.as_mut().unwrap().logs("iteration-failure");
        }
    }

    fn shell(&self, command: &str) -> Invocation {
        let own = Path::new(env!("CARGO_BIN_EXE_wasm-iterate")).parent().unwrap();
        let mut shell = self.scene.shell(command);
        shell.0.current_dir(&self.folder);
        shell
            .env("PATH", format!("{}:{}", own.display(), std::env::var("PATH").unwrap()))
            .env("WASM_ITERATE_LOG_FORMAT", "json")
            .env("MINISIGN_CONFIG_DIR", &self.folder)
            .env("DATABASE_URL", "postgres://127.0.0.1:1/unused")
            .env("HEARTBEAT_URL", "http://127.0.0.1:1/unused")
    }

    fn stop_host(&mut self) {
        if let Some(mut host) = self.host.take() {
            host.signal(Signal::TERM);
            assert!(matches!(host.process.wait().code(), Some(0 | 1)), "{}", host.process.tail());
        }
    }
}
