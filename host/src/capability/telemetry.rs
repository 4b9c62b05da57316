//! The `telemetry` interface: a plugin's own logs and metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use wasmtime::component::Linker;
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi_http::WasiHttpView;

use super::InstanceContext;
use super::bindings::wasm_iterate::plugin::telemetry::{self as wit, Host, Pairs};
use super::unit::{Access, Capability, GrantContext, HasAccess};
use crate::error::Error;
use crate::event::{EventKind, Level};
use crate::outcome::Failure;
use crate::text::shorten;

const MAX_FIELDS: usize = 32;
const MAX_SERIES: usize = 500;
const MAX_LABELS: usize = 8;
const MAX_NAME_BYTES: usize = 128;
const MAX_LABEL_BYTES: usize = 256;

pub struct Telemetry {
    instance: Arc<InstanceContext>,
    metrics: Arc<Metrics>,
}

/// The series that one loop's plugin has reported.
///
/// Once a new version runs, those of older ones are not shown and make way for its own. Until then they are kept,
/// so that a counter which the new version has too goes on from its value.
#[derive(Default)]
pub struct Metrics(Mutex<Reported>);

#[derive(Default)]
struct Reported {
    latest_version: u64,
    series: BTreeMap<Series, Sample>,
}

struct Sample {
    value: f64,
    version: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    /// A counter's ends in `_total`, and a gauge's does not, so that no name has two types.
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

impl Capability for Telemetry {
    type Grant = Arc<Metrics>;

    fn link<T: WasiHttpView + 'static>(
        linker: &mut Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        wit::add_to_linker::<_, HasAccess<Self>>(linker, access)
    }

    fn grant(_: &GrantContext<'_>, previous: Option<&Arc<Metrics>>) -> Result<Arc<Metrics>, Error> {
        Ok(previous.cloned().unwrap_or_default())
    }

    async fn attach(
        metrics: &Arc<Metrics>,
        instance: &Arc<InstanceContext>,
        _: &mut WasiCtxBuilder,
    ) -> Result<Self, Failure> {
        let latest_version = &mut metrics.0.lock().latest_version;
        *latest_version = instance.version.max(*latest_version);
        Ok(Self { instance: instance.clone(), metrics: metrics.clone() })
    }
}

impl Host for Access<'_, Telemetry> {
    async fn log(&mut self, level: wit::Level, message: String, fields: Pairs) {
        let level = match level {
            wit::Level::Trace => Level::Trace,
            wit::Level::Debug => Level::Debug,
            wit::Level::Info => Level::Info,
            wit::Level::Warn => Level::Warn,
            wit::Level::Error => Level::Error,
        };
        let fields = fields.into_iter().take(MAX_FIELDS).map(|(key, value)| (shorten(key), shorten(value))).collect();
        let instance = &self.capability.instance;
        instance.clock.emit(EventKind::Log { level, message: shorten(message), fields });
        instance.wait_for_log().await;
    }

    fn counter_add(&mut self, name: String, labels: Pairs, amount: f64) {
        let problem = !(amount >= 0.0 && amount.is_finite());
        let full_name = format!("{}_total", name.trim_end_matches("_total"));
        self.capability.report(
            full_name,
            labels,
            problem.then_some("a counter only goes up, by finite amounts"),
            |total| total + amount,
        );
    }

    fn gauge_set(&mut self, name: String, labels: Pairs, value: f64) {
        let problem = name.ends_with("_total").then_some("only a counter's name may end in _total");
        self.capability.report(name, labels, problem, |_| value);
    }
}

impl Telemetry {
    fn report(&self, name: String, labels: Pairs, problem: Option<&'static str>, update: impl FnOnce(f64) -> f64) {
        let series = Series { name, labels: labels.into_iter().take(MAX_LABELS + 1).collect() };
        let problem = problem.or_else(|| series.problem());
        if let Some(problem) = problem.or_else(|| self.metrics.update(&series, self.instance.version, update).err()) {
            self.instance.complain(format!("dropped the metric {:?}: {problem}", series.name), EventKind::warning);
        }
    }
}

impl Metrics {
    pub fn snapshot(&self) -> BTreeMap<Series, f64> {
        let reported = self.0.lock();
        let current = reported.series.iter().filter(|(_, sample)| sample.version == reported.latest_version);
        current.map(|(series, sample)| (series.clone(), sample.value)).collect()
    }

    fn update(&self, series: &Series, version: u64, update: impl FnOnce(f64) -> f64) -> Result<(), &'static str> {
        let all = &mut self.0.lock().series;
        if let Some(sample) = all.get_mut(series) {
            *sample = Sample { value: update(sample.value), version: version.max(sample.version) };
            return Ok(());
        }
        if all.len() == MAX_SERIES {
            let outdated = all.extract_if(.., |_, sample| sample.version < version).next();
            outdated.ok_or("a loop may have 500 series; keep ids and other unbounded values out of labels")?;
        }
        all.insert(series.clone(), Sample { value: update(0.0), version });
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
