//! What a host and `sync.lua` say to each other. Counts are totals since the session opened.

use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;
use serde::{Deserialize, Serialize};

use super::link::Link;
use crate::fleet::load::Totals;
use crate::fleet::{Hold, Terms};
use crate::policy::throttle::{Budgets, Change, Standing};

#[derive(Serialize)]
pub struct Report<'a> {
    pub id: &'a str,
    pub channel: &'a str,
    pub session: u64,
    pub sequence: u64,
    /// Only a session that Redis has never answered may be created, so a lapsed one is never revived.
    pub opening: bool,
    pub leaving: bool,
    /// In milliseconds.
    pub lease: u128,
    pub terms: SharedTerms,
    /// Slots granted so far, plus lanes waiting.
    pub wanted: u64,
    pub released: u64,
    #[serde(flatten)]
    pub load: Load,
    /// The scheduled time of the run that the host has or wants, in Unix milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
}

#[derive(Deserialize)]
pub struct Reply {
    pub granted: u64,
    pub limit: u32,
    pub maximum: u32,
    pub hold: Option<Hold>,
    /// Milliseconds until something changes with time alone.
    pub news_in: u64,
    pub claimed: Option<bool>,
    #[serde(default)]
    pub stepped: bool,
    pub ended: Option<EndedWindow>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Step {
    window: u64,
    to: u32,
    #[serde(skip)]
    pub change: Change,
}

#[derive(Deserialize)]
pub struct EndedWindow {
    window: u64,
    terms: SharedTerms,
    #[serde(flatten)]
    load: Load,
}

/// Numbers are floats, as in Lua, and -1 is unset.
#[derive(Serialize, Deserialize)]
pub struct SharedTerms {
    lanes: f64,
    maximum: f64,
    /// In seconds.
    db_budget: f64,
    connection_budget: f64,
    /// In milliseconds.
    window: f64,
    singleton: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Load {
    /// In seconds.
    db_time: f64,
    connection_sum: f64,
    connection_samples: f64,
}

impl Report<'_> {
    /// `None` means that the session has lapsed, or has left.
    pub async fn send(&self, link: &Link, loop_name: &str) -> anyhow::Result<Option<Reply>> {
        static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sync.lua")));
        let mut script = SYNC.arg(serde_json::to_string(self)?);
        for part in ["loop", "hosts", "expiry", "queue", "claims"] {
            // The braces keep one loop's keys on one Cluster node, and spread different loops.
            script.key(format!("{0}:{{{0}/{loop_name}}}:{part}", link.namespace));
        }
        Ok(serde_json::from_str(&link.invoke::<String>(&script).await?)?)
    }
}

impl Reply {
    /// The step to make, if this host was handed a window's totals.
    pub fn step(&self) -> Option<Step> {
        let EndedWindow { window, terms, load } = self.ended.as_ref()?;
        let budgets = Budgets {
            db_time: Duration::try_from_secs_f64(terms.db_budget).ok(),
            connections: (terms.connection_budget >= 0.0).then_some(terms.connection_budget as u32),
        };
        let totals = Totals {
            time: Duration::try_from_secs_f64(load.db_time).unwrap_or_default(),
            connection_sum: load.connection_sum as u64,
            connection_samples: load.connection_samples as u64,
        };
        let change = budgets
            .step(Standing { limit: self.limit, maximum: self.maximum, lanes: terms.lanes as u32 }, totals.into())?;
        Some(Step { window: *window, to: change.to, change })
    }
}

impl From<Terms> for SharedTerms {
    fn from(terms: Terms) -> Self {
        Self {
            lanes: terms.lanes.into(),
            maximum: terms.maximum.map_or(-1.0, f64::from),
            db_budget: terms.budgets.db_time.map_or(-1.0, |budget| budget.as_secs_f64()),
            connection_budget: terms.budgets.connections.map_or(-1.0, f64::from),
            window: terms.window.as_millis() as f64,
            singleton: terms.singleton,
        }
    }
}

impl From<Totals> for Load {
    fn from(totals: Totals) -> Self {
        Self {
            db_time: totals.time.as_secs_f64(),
            connection_sum: totals.connection_sum as f64,
            connection_samples: totals.connection_samples as f64,
        }
    }
}
