//! What loops report, and the sinks that hear it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::outcome::Failure;

/// Something that happened. It serialises to the fields of a JSON log record.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(flatten)]
    pub kind: EventKind,
    /// The loop, unless the event concerns the whole host.
    #[serde(rename = "loop", skip_serializing_if = "Option::is_none")]
    pub loop_name: Option<Arc<str>>,
    /// The lane, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lane: Option<u32>,
    /// The iteration, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iteration: Option<u64>,
    /// The iteration's trace, where traces are exported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<TraceId>,
}

/// The id of an OpenTelemetry trace. It is shown in hex.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceId([u8; 16]);

impl TraceId {
    pub(crate) fn new(bytes: [u8; 16]) -> Option<Self> {
        (bytes != [0; 16]).then_some(Self(bytes))
    }

    /// Its bytes, as OTLP has them.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl Serialize for TraceId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl From<EventKind> for Event {
    fn from(kind: EventKind) -> Self {
        Self { kind, loop_name: None, lane: None, iteration: None, trace_id: None }
    }
}

/// What happened. The manual's page on logs describes each field.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "fields are those of the documented log records")]
pub enum EventKind {
    /// The loop began, with these settings in force.
    Started(Box<Started>),
    /// The loop ended. Nothing of it follows.
    Stopped { iterations: u64 },
    /// A handler is about to be called.
    IterationStart,
    /// An iteration succeeded, and its state is committed.
    IterationSuccess {
        #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
        duration: Duration,
    },
    /// An iteration failed.
    IterationFailure {
        #[serde(rename = "duration_ms", serialize_with = "milliseconds")]
        duration: Duration,
        #[serde(flatten)]
        failure: Failure,
    },
    /// The loop met a fatal failure, or `max-failures`.
    GaveUp { message: String },
    /// A scheduled or manual run began.
    RunStarted { scheduled_for: Timestamp, cause: RunCause },
    /// A run ended. Unless it was interrupted, that is on record by now.
    RunEnded { scheduled_for: Timestamp, outcome: RunOutcome },
    /// This many scheduled times, up to the one given, will not be run.
    RunMissed { scheduled_for: Timestamp, count: u64, message: String },
    /// The loop starts no more iterations.
    Paused,
    /// A pause has ended.
    Resumed,
    /// An iteration or a run was asked for.
    Triggered,
    /// A plugin printed a line.
    Output { stream: &'static str, message: String },
    /// A plugin logged through the telemetry interface.
    Log {
        #[serde(skip)]
        level: Level,
        message: String,
        #[serde(flatten, serialize_with = "prefixed")]
        fields: BTreeMap<String, String>,
    },
    /// A plugin made a call that it has no grant for.
    Denied { message: String },
    /// The host began to drain.
    Draining { message: String },
    /// The host serves probes, metrics and the API.
    Listening { address: String },
    /// The loop's limit was cut.
    Throttled { from: u32, to: u32, strategy: &'static str },
    /// The loop's limit was raised.
    Recovered { from: u32, to: u32 },
    /// New code or settings are in force.
    Reloaded { digest: String, message: String },
    /// New code or settings did not load, and the old go on.
    ReloadRejected { digest: String, message: String },
    /// New code failed its probation, and the old is back.
    RolledBack { digest: String, message: String },
    /// The log's reader stalled, and this many records were lost.
    LogDropped { count: u64 },
    /// The host did not start, and exits with status 2.
    Refused { message: String },
    /// Anything else that an operator should know.
    Notice {
        #[serde(skip)]
        level: Level,
        message: String,
    },
}

impl EventKind {
    /// How much attention it deserves.
    pub fn level(&self) -> Level {
        match self {
            Self::IterationStart => Level::Debug,
            Self::RunEnded { outcome: RunOutcome::GaveUp | RunOutcome::Interrupted, .. }
            | Self::RunMissed { .. }
            | Self::IterationFailure { .. }
            | Self::Denied { .. }
            | Self::Throttled { .. }
            | Self::ReloadRejected { .. }
            | Self::RolledBack { .. }
            | Self::LogDropped { .. } => Level::Warn,
            Self::GaveUp { .. } | Self::Refused { .. } => Level::Error,
            Self::Log { level, .. } | Self::Notice { level, .. } => *level,
            _ => Level::Info,
        }
    }

    pub(crate) fn info(message: impl Into<String>) -> Self {
        Self::Notice { level: Level::Info, message: message.into() }
    }

    pub(crate) fn warning(message: impl Into<String>) -> Self {
        Self::Notice { level: Level::Warn, message: message.into() }
    }
}

/// Why a run began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RunCause {
    /// Its time has come.
    Schedule,
    /// Its time passed while no host could run it.
    CatchUp,
    /// It had been interrupted.
    Resumed,
    /// Someone asked for it.
    Manual,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RunOutcome {
    /// Its handler returned `wait` or `done`.
    Success,
    /// It met a fatal failure, or `max-failures`.
    GaveUp,
    /// It was ended before its handler had finished.
    Interrupted,
}

impl RunOutcome {
    pub(crate) const ALL: [Self; 3] = [Self::Success, Self::GaveUp, Self::Interrupted];

    /// The name in logs and metrics, such as `gave-up`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::GaveUp => "gave-up",
            Self::Interrupted => "interrupted",
        }
    }
}

/// The code and timings that a loop starts with. A zero limit is off.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "fields are the settings of the same names")]
pub struct Started {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    pub concurrency: u32,
    pub max_failures: u32,
    #[serde(rename = "watchdog_ms", serialize_with = "milliseconds")]
    pub watchdog: Duration,
    #[serde(rename = "max_iteration_time_ms", serialize_with = "milliseconds")]
    pub max_iteration_time: Duration,
    #[serde(rename = "min_iteration_time_ms", serialize_with = "milliseconds")]
    pub min_iteration_time: Duration,
    #[serde(rename = "wait_time_ms", serialize_with = "milliseconds")]
    pub wait_time: Duration,
    #[serde(rename = "wait_time_after_fail_ms", serialize_with = "milliseconds")]
    pub wait_time_after_fail: Duration,
    #[serde(rename = "max_backoff_ms", serialize_with = "milliseconds")]
    pub max_backoff: Duration,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<String>,
}

/// How much attention an event deserves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The finest detail.
    Trace,
    /// Detail for finding a fault.
    Debug,
    /// Normal work.
    Info,
    /// Something went wrong, and the loop goes on.
    Warn,
    /// Something went wrong for good.
    Error,
}

/// A destination for events.
pub trait Sink: Send + Sync + 'static {
    /// Takes an event, without blocking.
    fn record(&self, event: &Event);

    /// Whether to bother building the two events that every healthy iteration has: its start, at
    /// `Debug`, and its success, at `Info`.
    fn wants_routine(&self, level: Level) -> bool;

    /// A sink for one loop to use in place of this one, if it tells loops apart.
    fn for_loop(self: Arc<Self>) -> Option<Arc<dyn Sink>> {
        None
    }

    /// If the sink has fallen behind with this source's events, a future that the source should wait for.
    fn backlog(&self) -> Option<BoxFuture<'_, ()>> {
        None
    }
}

/// Sends the events of one loop, or of the host, to its sinks.
#[derive(Clone, Default)]
pub struct Emitter {
    loop_name: Option<Arc<str>>,
    sinks: Vec<Arc<dyn Sink>>,
}

impl Emitter {
    pub fn for_loop(&self, name: &str) -> Self {
        let sinks = self.sinks.iter().map(|sink| sink.clone().for_loop().unwrap_or_else(|| sink.clone()));
        Self { loop_name: Some(name.into()), sinks: sinks.collect() }
    }

    pub fn loop_name(&self) -> &str {
        self.loop_name.as_deref().unwrap_or_default()
    }

    pub fn with_sink(mut self, sink: Arc<dyn Sink>) -> Self {
        self.sinks.push(sink);
        self
    }

    pub fn emit(&self, kind: EventKind) {
        self.deliver(kind.into());
    }

    pub fn emit_in(&self, lane: u32, iteration: u64, trace_id: Option<TraceId>, kind: EventKind) {
        self.deliver(Event { lane: Some(lane), iteration: Some(iteration), trace_id, ..kind.into() });
    }

    #[inline]
    pub fn wants_routine(&self, level: Level) -> bool {
        self.sinks.iter().any(|sink| sink.wants_routine(level))
    }

    pub fn backlog(&self) -> Option<BoxFuture<'_, ()>> {
        self.sinks.iter().find_map(|sink| sink.backlog())
    }

    /// Waits until the sinks have room.
    pub async fn pace(&self) {
        if let Some(backlog) = self.backlog() {
            backlog.await;
        }
    }

    fn deliver(&self, mut event: Event) {
        event.loop_name.clone_from(&self.loop_name);
        self.sinks.iter().for_each(|sink| sink.record(&event));
    }
}

pub fn milliseconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_nanos() as f64 / 1e6)
}

/// The prefix keeps a plugin's fields from replacing the host's.
fn prefixed<S: Serializer>(fields: &BTreeMap<String, String>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    for (key, value) in fields {
        map.serialize_entry(&format!("field.{key}"), value)?;
    }
    map.end()
}
