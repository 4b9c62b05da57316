//! Counters and gauges, which the host serves as `wasm_iterate_plugin_NAME`.
//!
//! A loop may have 500 series, so keep ids and other unbounded values out of labels.

use crate::sys::telemetry;

/// Adds to a counter, whose name gets the suffix `_total`.
pub fn count(name: &str, labels: &[(&str, &str)], amount: u64) {
    telemetry::counter_add(name, &owned(labels), amount as f64);
}

/// Sets a gauge.
pub fn gauge(name: &str, labels: &[(&str, &str)], value: f64) {
    telemetry::gauge_set(name, &owned(labels), value);
}

fn owned(labels: &[(&str, &str)]) -> Vec<(String, String)> {
    labels.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}
