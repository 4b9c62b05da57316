//! What a member and a loop's ledger say to each other. Counts are totals since the session opened, which makes every
//! exchange safe to repeat.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::load::Totals;
use super::terms::Terms;
use crate::policy::catch_up::RunBook;
use crate::policy::throttle::{Change, CurrentLimit};

/// One host's copy of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub u64);

#[derive(Clone, Debug)]
pub struct Report {
    pub member: MemberId,
    /// Sent only by one that may become the holder of a singleton or of the lock on runs.
    pub host_name: Option<&'static str>,
    pub session: u64,
    pub sequence: u64,
    /// Only a session that has never been answered may be created, so a lapsed one is never revived.
    pub opening: bool,
    pub leaving: bool,
    pub lease: Duration,
    pub terms: Terms,
    /// Slots granted so far, plus lanes waiting.
    pub wanted: u64,
    pub released: u64,
    /// The grants that it has heard of. Each has started an iteration by now, or never will.
    pub received: u64,
    pub started: u64,
    pub load: Totals,
    /// The member has or wants the lock on runs. Only its holder makes a run or writes the book.
    pub locks_runs: bool,
    /// A new book, which counts only if the member held the lock before this report.
    pub book: Option<RunBook>,
    pub step: Option<LimitStep>,
}

/// What came of sending a report.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "nearly every answer is a reply")]
pub enum Answer {
    Reply(Reply),
    /// The session has lapsed, or has left.
    NoSession,
    /// The report may or may not have arrived.
    Unreachable,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub granted: u64,
    pub limit: u32,
    pub maximum: u32,
    pub obstacle: Option<Obstacle>,
    /// How long until something changes with time alone.
    pub news_in: Duration,
    pub has_lock: bool,
    /// The name of another host that leads the singleton, or else has the lock on runs.
    pub holder: Option<String>,
    pub book: Option<RunBook>,
    /// The report's step was made.
    pub stepped: bool,
    /// The first member to report after a window's end is handed its totals.
    pub ended: Option<EndedWindow>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EndedWindow {
    pub number: u64,
    pub terms: Terms,
    pub load: Totals,
}

/// The change of limit that follows from one window.
#[derive(Clone, Copy, Debug)]
pub struct LimitStep {
    pub window: u64,
    pub change: Change,
}

/// Why a ledger grants a member nothing for now, apart from the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Obstacle {
    /// It has taken the place of a lost one, whose slots may still be in use.
    NotOpen,
    StandingBy,
    BudgetSpent,
    RateReached,
}

impl Reply {
    pub fn step(&self) -> Option<LimitStep> {
        let EndedWindow { number, terms, load } = self.ended?;
        let current = CurrentLimit { limit: self.limit, maximum: self.maximum, lanes: terms.lanes };
        Some(LimitStep { window: number, change: terms.budgets.step(current, load.into())? })
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
