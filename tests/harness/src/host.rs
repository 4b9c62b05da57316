//! A running `wasm-iterate`, seen through its log.

use std::collections::HashMap;
use std::ops::Index;

use rustix::process::Signal;
use serde_json::Value;

use crate::Process;

pub struct Host {
    pub process: Process,
}

/// All that a process wrote.
pub struct Log {
    pub text: String,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug)]
pub struct Record(pub Value);

impl Host {
    pub(crate) fn new(process: Process) -> Self {
        Self { process }
    }

    /// The next record for which `wanted` holds.
    #[track_caller]
    pub fn until(&mut self, mut wanted: impl FnMut(&Record) -> bool) -> Record {
        let found = self.process.find(|line| Record::parse(line).filter(&mut wanted));
        let Some(record) = found else { panic!("the host ended first:\n{}", self.process.tail()) };
        record
    }

    /// The next record of this event.
    #[track_caller]
    pub fn logs(&mut self, event: &str) -> Record {
        self.until(|record| record.is(event))
    }

    /// The next record of this event from this loop.
    #[track_caller]
    pub fn logs_for(&mut self, name: &str, event: &str) -> Record {
        self.until(|record| record.is(event) && record["loop"] == name)
    }

    /// The next record whose message holds `text`.
    #[track_caller]
    pub fn says(&mut self, text: &str) -> Record {
        self.until(|record| record.text("message").contains(text))
    }

    /// The next failure whose message holds `text`. On a busy machine, a short deadline may end an iteration before it
    /// has got that far, so the loop should go on trying.
    #[track_caller]
    pub fn fails_with(&mut self, text: &str) -> Record {
        self.until(|record| record.is("iteration-failure") && record.text("message").contains(text))
    }

    /// Waits for a success of this loop that starts from now on.
    #[track_caller]
    pub fn succeeds_anew(&mut self, name: &str) {
        let now = crate::now();
        self.until(|record| {
            record.is("iteration-success")
                && record["loop"] == name
                && record.time() - record.number("duration_ms") / 1e3 > now
        });
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    #[track_caller]
    pub fn exits(mut self, status: i32) -> Log {
        assert_eq!(self.process.wait().code(), Some(status), "after:\n{}", self.process.tail());
        self.log()
    }

    /// Sends SIGTERM, and expects a clean drain.
    #[track_caller]
    pub fn drain(self) -> Log {
        self.signal(Signal::TERM);
        self.exits(0)
    }

    pub fn kill(mut self) -> Log {
        self.signal(Signal::KILL);
        self.process.wait();
        self.log()
    }

    pub fn gauge(&self, name: &str) -> u64 {
        crate::gauge(self.process.id(), name)
    }

    pub fn open_files(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap().count()
    }

    pub fn log(&self) -> Log {
        Log {
            text: self.process.seen.join("\n"),
            records: self.process.seen.iter().filter_map(|line| Record::parse(line)).collect(),
        }
    }
}

impl Log {
    pub fn all(&self, event: &str) -> Vec<&Record> {
        self.records.iter().filter(|record| record.is(event)).collect()
    }

    pub fn events(&self) -> Vec<&str> {
        self.records.iter().map(|record| record.text("event")).collect()
    }

    /// What the plugin printed.
    pub fn output(&self) -> Vec<&str> {
        self.all("output").into_iter().map(|record| record.text("message")).collect()
    }

    /// For each iteration, `success` or the reason for its failure.
    pub fn outcomes(&self) -> Vec<&str> {
        let ends =
            self.records.iter().filter(|record| record.is("iteration-success") || record.is("iteration-failure"));
        ends.map(|record| record["reason"].as_str().unwrap_or("success")).collect()
    }

    /// The first failure.
    #[track_caller]
    pub fn failure(&self) -> &Record {
        self.all("iteration-failure").first().unwrap_or_else(|| panic!("nothing failed:\n{}", self.text))
    }

    #[track_caller]
    pub fn mentions(&self, text: &str) -> &Self {
        assert!(self.text.contains(text), "{text:?} is not in:\n{:.4000}", self.text);
        self
    }

    #[track_caller]
    pub fn omits(&self, text: &str) -> &Self {
        assert!(!self.text.contains(text), "{text:?} is in:\n{:.4000}", self.text);
        self
    }
}

impl Record {
    fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok().filter(Value::is_object).map(Self)
    }

    pub fn is(&self, event: &str) -> bool {
        self["event"] == event
    }

    pub fn text(&self, field: &str) -> &str {
        self[field].as_str().unwrap_or_default()
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> f64 {
        self[field].as_f64().unwrap()
    }

    /// Its time, in seconds since 1970.
    pub fn time(&self) -> f64 {
        self.text("ts").parse::<jiff::Timestamp>().unwrap().as_microsecond() as f64 / 1e6
    }
}

impl Index<&str> for Record {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.0[field]
    }
}

/// The most iterations that ran at once, by the guests' own `enter` and `leave` marks. One that was stopped
/// counts until its host said so, and one whose host was killed counts for an instant.
pub fn peak(logs: &[Log]) -> i32 {
    let mut changes = Vec::new();
    for log in logs {
        let mut inside = HashMap::new();
        for record in &log.records {
            let (number, words) = (record["iteration"].as_u64(), record.text("message").split(' ').collect::<Vec<_>>());
            let seconds = |micros: &str| micros.parse::<f64>().unwrap() / 1e6;
            let end = match words[..] {
                ["enter", _, micros] => {
                    inside.insert(number, seconds(micros));
                    continue;
                }
                ["leave", _, micros] => seconds(micros),
                _ => record.time(),
            };
            changes.extend(inside.remove(&number).into_iter().flat_map(|start| [(start, 1), (end, -1)]));
        }
        changes.extend(inside.into_values().flat_map(|start| [(start, 1), (start + 1e-6, -1)]));
    }
    changes.sort_by(|a, b| a.partial_cmp(b).unwrap());
    changes.iter().scan(0, |running, (_, change)| Some(*running + change).inspect(|now| *running = *now)).max().unwrap()
}
