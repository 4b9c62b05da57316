//! The one account of how each loop and the host are doing. Probes, metrics, `status` and the page all show this.

mod conditions;
mod host;

pub use self::conditions::{ConditionKind, LoopHealth};
pub use self::host::{HostFacts, HostHealth, HostPhase};

/// How much attention something needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warning,
    Critical,
}
