//! What a scenario expects. Whatever it leaves out may be anything, except that iterations must succeed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::pattern;
use super::values::{Cell, Data, TimeLength};
use crate::outcome::{Next, Outcome, Reason};

const SUCCESSES: [&str; 5] = ["success", "wait", "now", "after", "done"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Expect {
    pub outcomes: Option<Outcomes>,
    /// How long after the scenario's start each iteration starts.
    pub starts: Option<Vec<TimeLength>>,
    pub gave_up: Option<bool>,
    pub output: Option<Vec<String>>,
    pub requests: Option<Vec<String>>,
    pub queries: Option<Vec<String>>,
    pub state: Option<BTreeMap<String, Data>>,
    pub files: Option<BTreeMap<PathBuf, Data>>,
    /// The rows that each statement gives at the end.
    pub rows: BTreeMap<String, Vec<Vec<Cell>>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Outcomes {
    InOrder(Vec<ExpectedOutcome>),
    Counted(Vec<(ExpectedOutcome, u64)>),
}

/// Such as `success`, `now`, `watchdog` or `error: the API answered ...`.
#[derive(Clone, Debug)]
pub struct ExpectedOutcome {
    kind: String,
    message: Option<String>,
}

impl TryFrom<toml::Value> for Outcomes {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let form = "expected a list such as [\"error\", \"success\"], or counts such as { success = 7 }";
        let counted = |(name, count): (String, toml::Value)| {
            Ok((name.parse()?, count.as_integer().and_then(|count| count.try_into().ok()).ok_or(form)?))
        };
        match value {
            toml::Value::Array(names) => {
                names.iter().map(|name| name.as_str().ok_or(form)?.parse()).collect::<Result<_, _>>().map(Self::InOrder)
            }
            toml::Value::Table(counts) => counts.into_iter().map(counted).collect::<Result<_, _>>().map(Self::Counted),
            _ => Err(form.into()),
        }
    }
}

impl std::str::FromStr for ExpectedOutcome {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, message) = text.split_once(':').map_or((text, None), |(kind, message)| (kind, Some(message)));
        let known: Vec<_> = SUCCESSES.into_iter().chain(Reason::ALL.map(Reason::as_str)).collect();
        if !known.contains(&kind.trim()) {
            return Err(format!("`{kind}` is no outcome; expected one of: {}", known.join(", ")));
        }
        Ok(Self { kind: kind.trim().into(), message: message.map(|message| message.trim().into()) })
    }
}

impl ExpectedOutcome {
    /// What would match this outcome most closely.
    pub fn of(outcome: &Outcome) -> Self {
        let after = |wait: &Duration| Some(crate::text::Exact(*wait).to_string());
        let (kind, message) = match outcome {
            Ok(Next::Wait) => ("wait", None),
            Ok(Next::Now) => ("now", None),
            Ok(Next::After(wait)) => ("after", after(wait)),
            Ok(Next::Done) => ("done", None),
            Err(failure) => (failure.reason.as_str(), Some(failure.message.clone())),
        };
        Self { kind: kind.into(), message }
    }

    pub fn matches(&self, actual: &Self) -> bool {
        let message = actual.message.as_deref().unwrap_or_default();
        (self.kind == actual.kind || (self.kind == "success" && SUCCESSES.contains(&actual.kind.as_str())))
            && self.message.as_ref().is_none_or(|wanted| pattern::matches(wanted.as_bytes(), message.as_bytes()))
    }
}

impl fmt::Display for ExpectedOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        self.message.iter().try_for_each(|message| write!(f, ": {message}"))
    }
}
