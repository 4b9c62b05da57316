//! An event as a line of the log.

use std::fmt;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::config::LogFormat;
use crate::event::{Event, EventKind, Level, RunCause, Started};
use crate::text::{Escaped, Exact, Rounded};

#[derive(Clone, Copy)]
pub enum Style {
    Json,
    Text { color: bool },
}

impl Style {
    pub fn for_standard_error(format: LogFormat) -> Self {
        match format {
            LogFormat::Json => Self::Json,
            LogFormat::Text => {
                Self::Text { color: std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none() }
            }
        }
    }

    pub fn write(self, out: &mut Vec<u8>, time: Timestamp, event: &Event) {
        // Writing to memory cannot fail.
        match self {
            Self::Json => {
                drop(serde_json::to_writer(&mut *out, &Record { ts: time, level: event.kind.level(), event }))
            }
            Self::Text { color } => drop(text(out, time, event, color)),
        }
        out.push(b'\n');
    }
}

#[derive(Serialize)]
struct Record<'a> {
    #[serde(serialize_with = "microseconds")]
    ts: Timestamp,
    level: Level,
    #[serde(flatten)]
    event: &'a Event,
}

fn microseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}

fn text(out: &mut Vec<u8>, time: Timestamp, event: &Event, color: bool) -> std::io::Result<()> {
    let (label, tint) = match event.kind.level() {
        Level::Trace => ("TRACE", "\x1b[2m"),
        Level::Debug => ("DEBUG", "\x1b[2m"),
        Level::Info => ("INFO ", "\x1b[32m"),
        Level::Warn => ("WARN ", "\x1b[33m"),
        Level::Error => ("ERROR", "\x1b[31m"),
    };
    match color {
        true => write!(out, "\x1b[2m{time:.3}\x1b[0m {tint}{label}\x1b[0m ")?,
        false => write!(out, "{time:.3} {label} ")?,
    }
    if let Some(name) = &event.loop_name {
        write!(out, "{}", Escaped(name))?;
        if let Some(lane) = event.lane.filter(|lane| *lane > 0) {
            write!(out, "/{lane}")?;
        }
        if let Some(iteration) = event.iteration {
            write!(out, " #{iteration}")?;
        }
        if let Some(trace_id) = event.trace_id {
            write!(out, " trace_id={trace_id}")?;
        }
        out.extend_from_slice(b": ");
    }
    write!(out, "{}", Sentence(&event.kind))
}

/// What happened, for a person. Only a backtrace and a recording take further lines.
pub struct Sentence<'a>(pub &'a EventKind);

impl fmt::Display for Sentence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            EventKind::Started(started) => describe_start(f, started),
            EventKind::Stopped { iterations: 1 } => f.write_str("stopped after 1 iteration"),
            EventKind::Stopped { iterations } => write!(f, "stopped after {iterations} iterations"),
            EventKind::IterationStart => f.write_str("starting"),
            EventKind::IterationSuccess { duration } => write!(f, "succeeded in {}", Rounded(*duration)),
            EventKind::IterationFailure { duration, failure } => {
                write!(f, "failed in {} ({}): {}", Rounded(*duration), failure.reason, Escaped(&failure.message))?;
                failure
                    .backtrace
                    .iter()
                    .flat_map(|frames| frames.lines())
                    .try_for_each(|frame| write!(f, "\n    at {}", Escaped(frame)))?;
                failure.recording.iter().try_for_each(|file| write!(f, "\n    recorded in {}", Escaped(file)))
            }
            EventKind::GaveUp { message } => write!(f, "gave up: {}", Escaped(message)),
            EventKind::RunStarted { scheduled_for, cause } => match cause {
                RunCause::Schedule => write!(f, "starting the run for {scheduled_for}"),
                RunCause::CatchUp => write!(f, "catching up the run for {scheduled_for}"),
                RunCause::Resumed => write!(f, "resuming the interrupted run for {scheduled_for}"),
                RunCause::Manual => write!(f, "starting a manual run for {scheduled_for}"),
            },
            EventKind::RunEnded { scheduled_for, outcome } => {
                write!(f, "the run for {scheduled_for} has ended: {}", outcome.as_str())
            }
            EventKind::RunMissed { scheduled_for, count: 1, message } => {
                write!(f, "missed the run for {scheduled_for}: {message}")
            }
            EventKind::RunMissed { scheduled_for, count, message } => {
                write!(f, "missed {count} runs, up to the one for {scheduled_for}: {message}")
            }
            EventKind::Paused => f.write_str("paused, until `wasm-iterate resume`"),
            EventKind::Resumed => f.write_str("resumed"),
            EventKind::Triggered => f.write_str("triggered"),
            EventKind::Output { stream, message } => write!(f, "{stream} | {}", Escaped(message)),
            EventKind::Log { message, fields, .. } => {
                write!(f, "log | {}", Escaped(message))?;
                fields.iter().try_for_each(|(key, value)| write!(f, " {}={}", Escaped(key), Escaped(value)))
            }
            EventKind::Draining { message } => write!(f, "draining: {}", Escaped(message)),
            EventKind::Listening { address } => write!(f, "listening on http://{address}"),
            EventKind::Throttled { from, to, strategy } => write!(f, "throttled ({strategy}): limit {from} → {to}"),
            EventKind::Recovered { from, to } => write!(f, "recovered: limit {from} → {to}"),
            EventKind::Reloaded { digest, message } => {
                write!(f, "reloaded: {}; running {digest:.19}", Escaped(message))
            }
            EventKind::ReloadRejected { message, .. } => {
                write!(f, "reload rejected, and nothing changed: {}", Escaped(message))
            }
            EventKind::RolledBack { digest, message } => write!(f, "rolled back to {digest:.19}: {}", Escaped(message)),
            EventKind::LogDropped { count } => write!(f, "dropped {count} log records while nothing was reading them"),
            EventKind::Denied { message } | EventKind::Refused { message } | EventKind::Notice { message, .. } => {
                Escaped(message).fmt(f)
            }
        }
    }
}

fn describe_start(f: &mut fmt::Formatter<'_>, started: &Started) -> fmt::Result {
    let limit = |limit: Duration| if limit.is_zero() { "off".into() } else { Exact(limit).to_string() };
    f.write_str("started")?;
    if let Some(digest) = &started.digest {
        write!(f, " {digest:.19}")?;
    }
    if started.concurrency > 1 {
        write!(f, " on {} lanes", started.concurrency)?;
    }
    match &started.schedule {
        Some(schedule) => write!(f, " (schedule \"{}\"", Escaped(schedule))?,
        None => write!(f, " (wait-time {}", Exact(started.wait_time))?,
    }
    write!(f, ", watchdog {}, max-iteration-time {})", limit(started.watchdog), limit(started.max_iteration_time))
}
