//! A working folder, and command lines to run in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Host, Log, Process, guest, repository};

pub struct Scene {
    executable: PathBuf,
    folder: TempDir,
}

/// A command line, not yet run.
pub struct Invocation(pub Command);

impl Scene {
    pub fn new(executable: impl Into<PathBuf>) -> Self {
        Self { executable: executable.into(), folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file in one step, as a deploy tool would.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let (path, draft) = (self.path(name), self.path(&format!("{name}.draft")));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, contents).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Another program, to be run in the folder with the environment that the host gets.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let is_ours = |name: &str| {
            name.starts_with("WASM_ITERATE_")
                || name.starts_with("OTEL_")
                || name.starts_with("PG")
                || name.to_lowercase().ends_with("_proxy")
                || ["STATE_DIRECTORY", "NOTIFY_SOCKET"].contains(&name)
        };
        for (name, _) in std::env::vars().filter(|(name, _)| is_ours(name)) {
            command.env_remove(name);
        }
        command
            .current_dir(self.folder.path())
            .env("WASM_ITERATE_CACHE_DIR", repository().join("target/test-cache"))
            .env("HOST", &self.executable);
        command
    }

    /// The executable with these arguments, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Invocation {
        let mut command = self.program(&self.executable);
        command.args(arguments.split_whitespace());
        Invocation(command)
    }

    /// A shell script, in which `$HOST` is the executable.
    pub fn shell(&self, script: &str) -> Invocation {
        let mut command = self.program("sh");
        command.args(["-c", script]);
        Invocation(command)
    }

    /// `run` with JSON logs and, unless the flags say otherwise, no waits.
    pub fn run(&self, plugin: impl AsRef<Path>, flags: &str) -> Invocation {
        let mut invocation =
            self.command(&format!("run --log-format json --wait-time 0 --wait-time-after-fail 0 {flags}"));
        invocation.0.arg(plugin.as_ref());
        invocation
    }

    /// Runs the guest in `tests/guests/puppet`, as the loop `puppet`.
    pub fn puppet(&self, flags: &str, script: &[&str]) -> Invocation {
        self.run(guest("puppet"), flags).args(&["--"]).args(script)
    }

    /// Writes `loops.toml`, in which `PUPPET` and `EMPTY` stand for those guests.
    pub fn write_loops(&self, toml: &str) {
        self.write(
            "loops.toml",
            toml.replace("PUPPET", &format!("{:?}", guest("puppet")))
                .replace("EMPTY", &format!("{:?}", guest("empty"))),
        );
    }

    /// Writes `loops.toml`, and runs it with JSON logs.
    pub fn loops(&self, flags: &str, toml: &str) -> Invocation {
        self.write_loops(toml);
        self.command(&format!("run loops.toml --log-format json {flags}"))
    }
}

impl Invocation {
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.0.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Sets the wall clock that it sees, as libfaketime reads it: `-2s`, or `@2040-01-02 02:30:00` in UTC.
    pub fn with_clock(self, clock: &str) -> Self {
        self.preloading("faketime/libfaketimeMT.so.1")
            .env("FAKETIME", clock)
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("TZ", "UTC")
    }

    /// Makes it look names up in this file, which is read again when it changes.
    pub fn with_hosts_file(self, path: &Path) -> Self {
        self.preloading("libnss_wrapper.so").env("NSS_WRAPPER_HOSTS", path)
    }

    fn preloading(self, library: &str) -> Self {
        let folders = fs::read_dir("/usr/lib").unwrap().flatten();
        let path = folders.map(|folder| folder.path().join(library)).find(|path| path.exists());
        self.env("LD_PRELOAD", path.unwrap_or_else(|| panic!("{library} is not installed")))
    }

    pub fn start(mut self) -> Host {
        Host::new(Process::spawn(&mut self.0))
    }

    /// Runs to the end, which must come with this status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Log {
        self.start().exits(status)
    }
}
