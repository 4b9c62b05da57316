//! `/metrics`, in Prometheus's text format, read from the loops' own records at each scrape.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::routing::get;

use super::AdminState;
use super::response::off_thread;
use crate::event::RunOutcome;
use crate::health::{ConditionKind, HostFacts, HostPhase, LoopHealth};
use crate::outcome::Reason;
use crate::plugin::Plugin;
use crate::policy::throttle::Strategy;
use crate::registry::RegisteredLoop;
use crate::supervisor::{BUCKETS, LoopState, Status};

pub fn routes() -> Router<Arc<AdminState>> {
    let scrape = async |State(admin): State<Arc<AdminState>>| {
        off_thread(move || {
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Scrape::new(&admin).to_string())
        })
        .await
    };
    Router::new().route("/metrics", get(scrape))
}

struct Scrape {
    loops: Vec<ScrapedLoop>,
    host: HostFacts,
    dropped_records: u64,
}

struct ScrapedLoop {
    /// `loop="NAME"`
    label: String,
    status: Status,
    conditions: Vec<ConditionKind>,
    registered: Arc<RegisteredLoop>,
    plugin: Option<Arc<Plugin>>,
}

/// A metric with at most one value for each loop: its name, its help, and how to read it.
type Simple = (&'static str, &'static str, fn(&ScrapedLoop) -> Option<f64>);

const SIMPLE: &[Simple] = &[
    ("last_success_timestamp_seconds", "When an iteration last succeeded, or 0.", |s| {
        Some(seconds(s.status.last_success))
    }),
    ("failing_since_timestamp_seconds", "When the first failure since the last success ended.", |s| {
        Some(seconds(Some(s.status.failing_since?)))
    }),
    ("consecutive_failures", "Failures in a row on the worst lane.", |s| Some(s.status.consecutive_failures.into())),
    ("running_lanes", "Lanes in an iteration.", |s| Some(s.status.running.into())),
    ("deferred_lanes", "Lanes waiting for a slot.", |s| Some(s.status.deferred.into())),
    ("paused", "1 while the loop is paused.", |s| Some(s.status.paused.into())),
    ("gave_up", "1 while the loop has given up.", |s| Some((s.status.state == LoopState::GaveUp).into())),
    ("runs_missed_total", "Scheduled times that this host found were not run.", |s| Some(s.status.runs?.missed as f64)),
    ("last_missed_timestamp_seconds", "When this host last found a time missed, or 0.", |s| {
        Some(seconds(s.status.runs?.last_missed))
    }),
    ("next_run_timestamp_seconds", "When the oldest time that is neither run nor missed is due.", |s| {
        Some(seconds(Some(s.status.runs?.next_due?)))
    }),
    ("limit", "Iterations that may run at once over the fleet.", |s| Some(s.status.throttle.as_ref()?.limit.into())),
    ("limit_maximum", "The limit when the loop is not throttled.", |s| {
        Some(s.status.throttle.as_ref()?.maximum.into())
    }),
    ("db_time_seconds_total", "Time in database queries from this host.", |s| {
        Some(s.registered.running.database().totals().time.as_secs_f64())
    }),
    ("memory_bytes", "Linear memory of live instances.", |s| {
        Some(s.plugin.as_ref()?.grants.resources.usage.memory_bytes.load(Relaxed) as f64)
    }),
    ("fuel_used_total", "Fuel used, where it is metered.", |s| {
        Some(s.plugin.as_ref()?.grants.resources.usage.fuel.load(Relaxed) as f64)
    }),
];

impl Scrape {
    fn new(admin: &AdminState) -> Self {
        let host = admin.facts();
        let subject = |registered: Arc<RegisteredLoop>| {
            let LoopHealth { status, conditions, .. } = registered.health(host.now);
            ScrapedLoop {
                label: format!("loop=\"{}\"", Label(&registered.name)),
                status,
                conditions: conditions.iter().map(|condition| condition.kind).collect(),
                plugin: registered.current_plugin(),
                registered,
            }
        };
        Self {
            loops: admin.registry.all().into_iter().map(subject).collect(),
            host,
            dropped_records: admin.log.dropped(),
        }
    }

    fn health(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = family(f, "loop_state", "1, with what the loop is doing.")?;
        for ScrapedLoop { label, status, .. } in &self.loops {
            writeln!(f, "{name}{{{label},state=\"{}\"}} 1", status.state.as_str())?;
        }
        let name = family(f, "loop_condition", "1 for each thing that is the matter with the loop.")?;
        for ScrapedLoop { label, conditions, .. } in &self.loops {
            conditions
                .iter()
                .try_for_each(|kind| writeln!(f, "{name}{{{label},condition=\"{}\"}} 1", kind.as_str()))?;
        }
        let name = family(f, "host_phase", "1 for the phase that the host is in.")?;
        for phase in HostPhase::ALL {
            writeln!(f, "{name}{{phase=\"{}\"}} {}", phase.as_str(), u8::from(phase == self.host.phase))?;
        }
        for (name, help, value) in [
            ("host_stuck", "1 while supervision does not work.", self.host.stuck.is_some()),
            ("host_fleet_unreachable", "1 while the fleet's Redis or Postgres is away.", !self.host.fleet_reachable),
            (
                "host_reload_rejected",
                "1 while the file of loops is not what runs.",
                self.host.rejected_reload.is_some(),
            ),
        ] {
            let name = family(f, name, help)?;
            writeln!(f, "{name} {}", u8::from(value))?;
        }
        Ok(())
    }

    fn outcomes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = family(f, "iterations_total", "Iterations that have ended, by outcome.")?;
        for ScrapedLoop { label, status, .. } in &self.loops {
            let failures = Reason::ALL.map(Reason::as_str).into_iter().zip(status.tally.failures);
            for (outcome, count) in [("success", status.tally.successes)].into_iter().chain(failures) {
                writeln!(f, "{name}{{{label},outcome=\"{outcome}\"}} {count}")?;
            }
        }
        Ok(())
    }

    fn durations(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = "wasm_iterate_iteration_duration_seconds";
        writeln!(f, "# HELP {name} How long iterations took.\n# TYPE {name} histogram")?;
        let bounds: Vec<_> =
            BUCKETS.iter().map(|bound| bound.as_secs_f64().to_string()).chain(["+Inf".into()]).collect();
        for ScrapedLoop { label, status, .. } in &self.loops {
            let mut total = 0;
            for (bound, count) in bounds.iter().zip(status.tally.durations) {
                total += count;
                writeln!(f, "{name}_bucket{{{label},le=\"{bound}\"}} {total}")?;
            }
            writeln!(f, "{name}_sum{{{label}}} {}\n{name}_count{{{label}}} {total}", status.tally.total_seconds)?;
        }
        Ok(())
    }

    fn plugins_own(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut families = BTreeMap::<String, String>::new();
        for ScrapedLoop { label, plugin, .. } in &self.loops {
            for (series, value) in plugin.iter().flat_map(|plugin| plugin.grants.metrics()) {
                let lines = families.entry(format!("plugin_{}", series.name)).or_default();
                write!(lines, "wasm_iterate_plugin_{}{{{label}", series.name)?;
                series.labels.iter().try_for_each(|(name, value)| write!(lines, ",{name}=\"{}\"", Label(value)))?;
                writeln!(lines, "}} {value:?}")?;
            }
        }
        families
            .iter()
            .try_for_each(|(name, lines)| family(f, name, "Reported by a plugin.").and_then(|_| f.write_str(lines)))
    }
}

impl Display for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.health(f)?;
        self.outcomes(f)?;
        self.durations(f)?;
        for (name, help, read) in SIMPLE {
            let name = family(f, name, help)?;
            for (subject, value) in self.loops.iter().filter_map(|subject| Some((subject, read(subject)?))) {
                writeln!(f, "{name}{{{}}} {value}", subject.label)?;
            }
        }
        let name = family(f, "runs_total", "Runs that have ended on this host, by outcome.")?;
        for ScrapedLoop { label, status, .. } in &self.loops {
            for (outcome, count) in status.runs.iter().flat_map(|runs| RunOutcome::ALL.into_iter().zip(runs.ended)) {
                writeln!(f, "{name}{{{label},outcome=\"{}\"}} {count}", outcome.as_str())?;
            }
        }
        let name = family(f, "throttle_steps_total", "Changes of limit that this host made.")?;
        for ScrapedLoop { label, status, .. } in &self.loops {
            for (strategy, count) in
                status.throttle.iter().flat_map(|throttle| Strategy::ALL.into_iter().zip(throttle.steps))
            {
                writeln!(f, "{name}{{{label},strategy=\"{}\"}} {count}", strategy.as_str())?;
            }
        }
        let name = family(f, "loop_info", "The digest of the running plugin.")?;
        for ScrapedLoop { label, status, .. } in &self.loops {
            writeln!(f, "{name}{{{label},digest=\"{}\"}} 1", status.digest.as_deref().unwrap_or_default())?;
        }
        let name = family(f, "log_records_dropped_total", "Records lost while nothing read the log.")?;
        writeln!(f, "{name} {}", self.dropped_records)?;
        self.plugins_own(f)
    }
}

fn seconds(time: Option<jiff::Timestamp>) -> f64 {
    time.map_or(0.0, |time| time.as_millisecond() as f64 / 1e3)
}

/// Introduces a counter or a gauge, and gives its full name.
fn family(f: &mut fmt::Formatter<'_>, name: &str, help: &str) -> Result<String, fmt::Error> {
    let (name, kind) = (format!("wasm_iterate_{name}"), if name.ends_with("_total") { "counter" } else { "gauge" });
    writeln!(f, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
    Ok(name)
}

/// A label's value, escaped.
struct Label<'a>(&'a str);

impl Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\\' | '"' => write!(f, "\\{c}"),
            '\n' => f.write_str("\\n"),
            _ => f.write_char(if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }),
        })
    }
}
