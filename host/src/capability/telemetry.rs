//! The `telemetry` interface: a plugin's own logs and metrics.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::Sandbox;
use super::bindings::wasm_iterate::plugin::telemetry::{self as wit, Host, Pairs};
use crate::event::{EventKind, Level};
use crate::text::shorten;

const MAX_FIELDS: usize = 32;
const MAX_SERIES: usize = 500;
const MAX_LABELS: usize = 8;
const MAX_NAME_BYTES: usize = 128;
const MAX_LABEL_BYTES: usize = 256;

/// The series that one loop's plugin has reported.
#[derive(Default)]
pub struct Metrics(Mutex<BTreeMap<Series, f64>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    /// A counter's ends in `_total`, and a gauge's does not, so that no name has two types.
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

impl Host for Sandbox {
    async fn log(&mut self, level: wit::Level, message: String, fields: Pairs) {
        let level = match level {
            wit::Level::Trace => Level::Trace,
            wit::Level::Debug => Level::Debug,
            wit::Level::Info => Level::Info,
            wit::Level::Warn => Level::Warn,
            wit::Level::Error => Level::Error,
        };
        let fields = fields.into_iter().take(MAX_FIELDS).map(|(key, value)| (shorten(key), shorten(value))).collect();
        self.clock.emit(EventKind::Log { level, message: shorten(message), fields });
        self.clock.events().pace().await;
    }

    fn counter_add(&mut self, name: String, labels: Pairs, amount: f64) {
        let problem = !(amount >= 0.0 && amount.is_finite());
        let full_name = format!("{}_total", name.trim_end_matches("_total"));
        self.report(full_name, labels, problem.then_some("a counter only goes up, by finite amounts"), |total| {
            total + amount
        });
    }

    fn gauge_set(&mut self, name: String, labels: Pairs, value: f64) {
        let problem = name.ends_with("_total").then_some("only a counter's name may end in _total");
        self.report(name, labels, problem, |_| value);
    }
}

impl Sandbox {
    fn report(&self, name: String, labels: Pairs, problem: Option<&'static str>, update: impl FnOnce(f64) -> f64) {
        let series = Series { name, labels: labels.into_iter().take(MAX_LABELS + 1).collect() };
        let problem = problem
            .or_else(|| series.problem())
            .or_else(|| self.grants.resources.metrics.update(&series, update).err());
        if let Some(problem) = problem {
            self.grants.complain(
                &self.clock,
                format!("dropped the metric {:?}: {problem}", series.name),
                EventKind::warning,
            );
        }
    }
}

impl Metrics {
    pub fn snapshot(&self) -> BTreeMap<Series, f64> {
        self.0.lock().clone()
    }

    fn update(&self, series: &Series, update: impl FnOnce(f64) -> f64) -> Result<(), &'static str> {
        let mut all = self.0.lock();
        if let Some(value) = all.get_mut(series) {
            *value = update(*value);
        } else if all.len() < MAX_SERIES {
            all.insert(series.clone(), update(0.0));
        } else {
            return Err("a loop may have 500 series; keep ids and other unbounded values out of labels");
        }
        Ok(())
    }
}

impl Series {
    fn problem(&self) -> Option<&'static str> {
        let is_name = |name: &str| {
            name.len() <= MAX_NAME_BYTES
                && name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if !is_name(&self.name) || !self.labels.keys().all(|label| is_name(label)) {
            Some("names of metrics and labels are a letter, then up to 127 letters, digits and underscores")
        } else if self.labels.keys().any(|label| matches!(label.as_str(), "loop" | "le" | "quantile")) {
            Some("the labels loop, le and quantile are reserved")
        } else if self.labels.len() > MAX_LABELS || self.labels.values().any(|value| value.len() > MAX_LABEL_BYTES) {
            Some("a series may have 8 labels, each of up to 256 bytes")
        } else {
            None
        }
    }
}
