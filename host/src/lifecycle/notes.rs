//! What a loop's machine tells its journal, and what it is told of earlier processes.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::{RunCause, RunOutcome};
use crate::outcome::Failure;
use crate::policy::catch_up::{Missed, RunBook};
use crate::policy::rate::SavedStarts;

/// Something to remember. Nothing waits for it to be written.
#[derive(Clone, Debug)]
pub enum Note {
    Health(Health),
    Paused(bool),
    /// The digest of the code that is barred, if any.
    RolledBack(Option<String>),
    Failure {
        failure: Arc<PastFailure>,
        scheduled_for: Option<Timestamp>,
    },
    Run(RunNote),
    Missed {
        missed: Missed,
        at: Timestamp,
    },
    Book(RunBook),
    /// What counts toward its rate, where no fleet keeps that.
    Starts(SavedStarts),
}

/// It is part of the journal's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Health {
    pub last_success: Option<Timestamp>,
    pub last_failure: Option<Arc<PastFailure>>,
    /// Failures since the last success. Not all of them need have been on one lane or version.
    pub consecutive_failures: u32,
    pub latest_failed: bool,
    /// When the first of those failures ended.
    #[serde(default)]
    pub failing_since: Option<Timestamp>,
    /// Why it has given up, if it has.
    pub gave_up: Option<String>,
}

/// One attempt at a run, which is told from others by its time and its start.
#[derive(Clone, Debug)]
pub struct RunNote {
    pub time: Timestamp,
    pub started: Timestamp,
    pub at: Timestamp,
    pub progress: RunProgress,
}

#[derive(Clone, Debug)]
pub enum RunProgress {
    Started(RunCause),
    /// Its successor found it open, so its host may have been killed before it could say so.
    FoundInterrupted,
    Ended {
        cause: RunCause,
        outcome: RunOutcome,
        message: String,
    },
}

/// What the journal has on a loop when a process starts it.
#[derive(Clone, Debug, Default)]
pub struct SavedLoopState {
    pub health: Health,
    pub paused: bool,
    /// The digests of the code that last passed, and of the code that is barred.
    pub passed: Option<String>,
    pub rolled_back: Option<String>,
    pub starts: Option<SavedStarts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecalledBook {
    Found(RunBook),
    Nothing,
    /// The journal could not be read.
    Unknown,
}

/// A failure, and when it happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastFailure {
    /// When the iteration ended.
    pub at: Timestamp,
    /// Its number.
    pub iteration: u64,
    /// Why it failed.
    #[serde(flatten)]
    pub failure: Failure,
}
