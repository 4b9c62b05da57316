//! Child processes that end with their owner.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::PATIENCE;

/// The unit of times in `/proc`, on every architecture that Wasmtime supports.
const TICKS_A_SECOND: f64 = 100.0;

pub struct Process {
    child: Child,
    lines: Receiver<String>,
    /// How to end it, if it still runs when it is dropped.
    pub farewell: Signal,
    pub patience: Duration,
    /// The lines that have been waited through.
    pub seen: Vec<String>,
}

impl Process {
    /// Starts a command, and follows its standard output and error.
    pub fn spawn(command: &mut Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let child = command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn();
        let child = child
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}; `make setup` installs what tests need"));
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { child, lines, farewell: Signal::KILL, patience: PATIENCE, seen: Vec::new() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The seconds that its threads, live or ended, have spent on a processor.
    pub fn processor_time(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
    }

    pub fn first_child(&self) -> Option<Pid> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).ok()?.flatten();
        let mut lists = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
        lists.find_map(|list| Pid::from_raw(list.split(' ').next()?.parse().ok()?))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// The next line that `pick` makes something of, or `None` once the output has ended.
    #[track_caller]
    pub fn find<T>(&mut self, mut pick: impl FnMut(&str) -> Option<T>) -> Option<T> {
        let deadline = Instant::now() + self.patience;
        loop {
            let line = match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) if Instant::now() < deadline => line,
                Err(RecvTimeoutError::Disconnected) => return None,
                _ => panic!("timed out after:\n{}", self.tail()),
            };
            let picked = pick(&line);
            self.seen.push(line);
            if picked.is_some() {
                return picked;
            }
        }
    }

    /// Waits for a line that holds `text`.
    #[track_caller]
    pub fn says(&mut self, text: &str) {
        let found = self.find(|line| line.contains(text).then_some(()));
        assert!(found.is_some(), "ended without saying {text:?}:\n{}", self.tail());
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        self.find(|_| None::<()>);
        self.child.wait().unwrap()
    }

    pub fn tail(&self) -> String {
        let lines = self.seen[self.seen.len().saturating_sub(25)..].iter();
        lines.map(|line| &line[..line.floor_char_boundary(600)]).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            self.signal(self.farewell);
            self.child.wait().unwrap();
        }
    }
}

/// A port for a server that cannot take port 0, or must restart on the same one. It is below the
/// range of outgoing connections, so that none of those takes it meanwhile.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let candidates =
        std::iter::repeat_with(|| 10_000 + (std::process::id() * 211 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000);
    candidates.map(|port| port as u16).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}; `make setup` installs what tests need"));
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{command:?} failed:\n{text}{}", String::from_utf8_lossy(&output.stderr));
    text
}
