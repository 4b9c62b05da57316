//! The format of scenarios and recordings: what a plugin is given, and what is expected of it.

mod answers;
mod expect;
mod files;
pub mod pattern;
mod read;
mod steps;
mod values;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::num::NonZeroU64;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::answers::{Headers, HttpAnswer, HttpFault, QueryAnswer, QueryFault, Talk, TcpAnswer, TcpFault, spelling};
pub use self::expect::{Expect, ExpectedOutcome, Outcomes};
pub use self::files::{FileEntry, FileNeed, Files, guest_path};
pub use self::read::ScenarioFile;
pub use self::steps::{PollableKind, PollableName, PollableNames, Step, StepKind, Steps};
pub use self::values::{Cell, Data, Hex, LATEST_SECOND, Time, TimeLength, type_named};
use crate::outcome::{Failure, Reason};

/// A file in a later format is refused.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Scenario {
    pub format: Option<u32>,
    /// What the wall clock shows at first.
    pub start: Option<Time>,
    pub iterations: Option<NonZeroU64>,
    #[serde(rename = "for")]
    pub span: Option<TimeLength>,
    pub seed: Option<u64>,
    pub recorded: Option<Recorded>,
    /// As written. [`ScenarioFile`] has what they come to.
    pub settings: toml::Table,
    pub context: FirstContext,
    pub state: BTreeMap<String, Data>,
    pub files: Files,
    /// What names resolve to.
    pub names: BTreeMap<String, Vec<IpAddr>>,
    pub postgres: Option<RealPostgres>,
    pub http: Vec<HttpAnswer>,
    pub query: Vec<QueryAnswer>,
    pub tcp: Vec<TcpAnswer>,
    pub fault: Vec<Fault>,
    #[serde(skip_serializing)]
    pub expect: Expect,
    pub exact: RecordedInputs,
}

/// What the first iteration is told about itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct FirstContext {
    pub iteration: Option<NonZeroU64>,
    pub lane: u32,
    pub consecutive_failures: u32,
    pub scheduled_for: Option<Time>,
}

/// The iteration that a recording was made of.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Recorded {
    pub plugin: String,
    pub digest: String,
    pub reason: Reason,
    pub message: String,
    pub backtrace: Option<String>,
    pub took: TimeLength,
    /// How many its instance had run before it.
    #[serde(default)]
    pub earlier_iterations: u64,
    /// What the host had seen of a database that was away.
    pub outage: Option<String>,
    /// It reached the cap on a recording's size, and lacks what came after.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub denied: BTreeSet<Ungranted>,
    /// Keys of the state that it asked for, and that were not there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub absent_keys: BTreeSet<String>,
    /// Keys that it listed, and did not read. `None` if it made no listing.
    pub listed_keys: Option<BTreeSet<String>>,
}

impl Recorded {
    /// The host's own messages hold how long a wait or an iteration took, which a replay has only roughly.
    pub fn ended_as(&self, failure: &Failure) -> bool {
        let without_times = |message: &str| {
            let words: Vec<_> = message.split(' ').collect();
            let kept = words.array_windows().filter(|[before, _]| !["waiting", "only"].contains(before));
            words[..1].iter().chain(kept.map(|[_, word]| word)).copied().collect::<Vec<_>>().join(" ")
        };
        let is_hosts = !matches!(self.reason, Reason::Error | Reason::Fatal | Reason::Trap);
        failure.reason == self.reason
            && (failure.message == self.message
                || (is_hosts && without_times(&failure.message) == without_times(&self.message)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ungranted {
    Postgres,
    State,
}

/// What no person would write, and the same plugin needs to take the same course.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecordedInputs {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub random: Vec<Hex>,
    #[serde(skip_serializing_if = "Steps::is_empty")]
    pub steps: Steps,
}

/// A server on which each run gets a database of its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct RealPostgres {
    /// As written. [`ScenarioFile`] has what it comes to.
    pub url: toml::Value,
    #[serde(default)]
    pub setup_files: Vec<PathBuf>,
    #[serde(default)]
    pub setup: String,
}

/// Trouble that is no answer to a request or a query.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: FaultKind,
    /// Counts from 1 in the scenario.
    pub iteration: Option<NonZeroU64>,
    /// For a stop: how long after the start of that iteration, or else of the scenario.
    pub after: Option<TimeLength>,
    /// For the state: from which of the iteration's calls on. Its last commit counts as one.
    pub call: Option<NonZeroU64>,
    /// The key of a conflict, or the text of an outage.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    Stop,
    Conflict,
    StateUnavailable,
    StateSilence,
}

impl Fault {
    pub fn is_stop(&self) -> bool {
        self.kind == FaultKind::Stop
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
