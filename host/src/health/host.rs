//! How the host is doing, in one sentence.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{ConditionKind, LoopHealth, Severity};
use crate::observe::Notice;
use crate::supervisor::LoopState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HostPhase {
    Loading,
    Running,
    Draining,
}

/// What the host knows of itself, apart from its loops.
#[derive(Serialize)]
pub struct HostFacts {
    /// The machine's name and the process's id, as the fleet knows it.
    pub name: &'static str,
    pub now: Timestamp,
    pub phase: HostPhase,
    /// Why supervision does not work, if it does not.
    pub stuck: Option<&'static str>,
    /// `Redis` or `Postgres`, in a fleet.
    pub fleet: Option<&'static str>,
    pub fleet_reachable: bool,
    /// Why the file of loops is not what runs.
    pub rejected_reload: Option<Notice>,
}

#[derive(Serialize)]
pub struct HostHealth {
    #[serde(flatten)]
    pub facts: HostFacts,
    pub severity: Severity,
    pub summary: String,
    pub loops: usize,
    /// How many loops have each condition.
    pub conditions: BTreeMap<ConditionKind, usize>,
}

impl HostPhase {
    pub const ALL: [Self; 3] = [Self::Loading, Self::Running, Self::Draining];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Loading => "loading",
            Self::Running => "running",
            Self::Draining => "draining",
        }
    }
}

impl HostHealth {
    pub fn new(facts: HostFacts, loops: &[LoopHealth]) -> Self {
        let mut conditions = BTreeMap::<_, usize>::new();
        loops
            .iter()
            .flat_map(|one| &one.conditions)
            .for_each(|condition| *conditions.entry(condition.kind).or_default() += 1);
        let count = |wanted: fn(&LoopHealth) -> bool| loops.iter().filter(|one| wanted(one)).count();
        let resting = [
            (count(|one| one.status.paused), "paused"),
            (count(|one| one.status.state == LoopState::Finished), "finished"),
        ];

        let own = [
            facts.stuck.map(|why| (Severity::Critical, format!("stuck: {why}"))),
            (facts.phase == HostPhase::Loading).then(|| (Severity::Warning, "loading plugins".into())),
            (facts.phase == HostPhase::Draining).then(|| (Severity::Warning, "draining".into())),
            facts
                .fleet
                .filter(|_| !facts.fleet_reachable)
                .map(|server| (Severity::Critical, format!("{server} cannot be reached"))),
            facts.rejected_reload.as_ref().map(|_| (Severity::Warning, "a reload was rejected".into())),
        ];
        let of_loops =
            conditions.iter().map(|(kind, count)| (kind.severity(), format!("{count} {}", kind.in_summary())));
        let at_rest = resting
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| (Severity::Ok, format!("{count} {word}")));
        let total = (facts.phase != HostPhase::Loading)
            .then(|| (Severity::Ok, format!("{} loop{}", loops.len(), if loops.len() == 1 { "" } else { "s" })));
        let notes: Vec<_> = of_loops.chain(at_rest).collect();
        let all_well =
            (own.iter().all(Option::is_none) && notes.is_empty()).then(|| (Severity::Ok, "all healthy".into()));
        let parts: Vec<_> = own.into_iter().chain([total, all_well]).flatten().chain(notes).collect();
        Self {
            severity: parts.iter().map(|(severity, _)| *severity).max().unwrap_or(Severity::Ok),
            summary: parts.into_iter().map(|(_, part)| part).collect::<Vec<_>>().join(" · "),
            loops: loops.len(),
            conditions,
            facts,
        }
    }
}
