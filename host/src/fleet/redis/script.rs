//! Reports and replies as `sync.lua` spells them: numbers are floats, as in Lua, and -1 is unset.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Script, ScriptInvocation};
use serde::{Deserialize, Serialize};

use crate::fleet::exchange::{EndedWindow, Obstacle, Reply};
use crate::fleet::{Answer, Report, Terms, Totals};
use crate::policy::catch_up::RunBook;
use crate::policy::rate::Rate;
use crate::policy::throttle::Budgets;

#[derive(Serialize)]
struct LuaReport<'a> {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_name: Option<&'a str>,
    channel: &'a str,
    session: u64,
    sequence: u64,
    opening: bool,
    leaving: bool,
    /// In milliseconds.
    lease: u128,
    terms: LuaTerms,
    wanted: u64,
    released: u64,
    received: u64,
    started: u64,
    #[serde(flatten)]
    load: LuaLoad,
    locks_runs: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    book: Option<RunBook>,
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<LuaStep>,
}

#[derive(Deserialize)]
struct LuaReply {
    granted: u64,
    limit: u32,
    maximum: u32,
    obstacle: Option<Obstacle>,
    /// In milliseconds.
    news_in: u64,
    has_lock: bool,
    holder: Option<String>,
    book: Option<RunBook>,
    #[serde(default)]
    stepped: bool,
    ended: Option<LuaWindow>,
}

#[derive(Serialize)]
struct LuaStep {
    window: u64,
    to: u32,
}

#[derive(Deserialize)]
struct LuaWindow {
    window: u64,
    terms: LuaTerms,
    #[serde(flatten)]
    load: LuaLoad,
}

#[derive(Serialize, Deserialize)]
struct LuaTerms {
    lanes: f64,
    maximum: f64,
    /// In seconds.
    db_budget: f64,
    connection_budget: f64,
    /// In milliseconds.
    window: f64,
    singleton: bool,
    /// 0 without a rate.
    #[serde(default)]
    rate_count: f64,
    /// In milliseconds.
    #[serde(default)]
    rate_span: f64,
}

#[derive(Serialize, Deserialize)]
struct LuaLoad {
    /// In seconds.
    db_time: f64,
    connection_sum: f64,
    connection_samples: f64,
}

pub const SOURCE: &str = include_str!("sync.lua");
pub static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// The call of `script` that sends `report`. News for its member is published on `channel`.
pub fn call<'a>(
    script: &'a Script,
    namespace: &str,
    loop_name: &str,
    channel: &str,
    report: &Report,
) -> serde_json::Result<ScriptInvocation<'a>> {
    let mut call = script.arg(serde_json::to_string(&LuaReport {
        id: report.member.to_string(),
        host_name: report.host_name,
        channel,
        session: report.session,
        sequence: report.sequence,
        opening: report.opening,
        leaving: report.leaving,
        lease: report.lease.as_millis(),
        terms: report.terms.into(),
        wanted: report.wanted,
        released: report.released,
        received: report.received,
        started: report.started,
        load: report.load.into(),
        locks_runs: report.locks_runs,
        book: report.book,
        step: report.step.map(|step| LuaStep { window: step.window, to: step.change.to }),
    })?);
    for part in ["loop", "hosts", "expiry", "queue", "claims"] {
        // The braces keep one loop's keys on one Cluster node, and spread different loops.
        call.key(format!("{namespace}:{{{namespace}/{loop_name}}}:{part}"));
    }
    Ok(call)
}

pub fn answer(returned: &str) -> serde_json::Result<Answer> {
    let Some(reply) = serde_json::from_str::<Option<LuaReply>>(returned)? else { return Ok(Answer::NoSession) };
    let window =
        |ended: LuaWindow| EndedWindow { number: ended.window, terms: ended.terms.into(), load: ended.load.into() };
    Ok(Answer::Reply(Reply {
        granted: reply.granted,
        limit: reply.limit,
        maximum: reply.maximum,
        obstacle: reply.obstacle,
        news_in: Duration::from_millis(reply.news_in),
        has_lock: reply.has_lock,
        holder: reply.holder,
        book: reply.book,
        stepped: reply.stepped,
        ended: reply.ended.map(window),
    }))
}

impl From<Terms> for LuaTerms {
    fn from(terms: Terms) -> Self {
        Self {
            lanes: terms.lanes.into(),
            maximum: terms.maximum.map_or(-1.0, f64::from),
            db_budget: terms.budgets.db_time.map_or(-1.0, |budget| budget.as_secs_f64()),
            connection_budget: terms.budgets.connections.map_or(-1.0, f64::from),
            window: terms.window.as_millis() as f64,
            rate_count: terms.rate.map_or(0.0, |rate| rate.count.into()),
            rate_span: terms.rate.map_or(0.0, |rate| rate.span.as_millis() as f64),
            singleton: terms.singleton,
        }
    }
}

impl From<LuaTerms> for Terms {
    fn from(terms: LuaTerms) -> Self {
        let if_set = |number: f64| (number >= 0.0).then_some(number as u32);
        Self {
            lanes: terms.lanes as u32,
            maximum: if_set(terms.maximum),
            budgets: Budgets {
                db_time: Duration::try_from_secs_f64(terms.db_budget).ok(),
                connections: if_set(terms.connection_budget),
            },
            window: Duration::from_millis(terms.window as u64),
            rate: Rate::new(terms.rate_count as u32, Duration::from_millis(terms.rate_span as u64)),
            singleton: terms.singleton,
        }
    }
}

impl From<Totals> for LuaLoad {
    fn from(totals: Totals) -> Self {
        Self {
            db_time: totals.time.as_secs_f64(),
            connection_sum: totals.connection_sum as f64,
            connection_samples: totals.connection_samples as f64,
        }
    }
}

impl From<LuaLoad> for Totals {
    fn from(load: LuaLoad) -> Self {
        Self {
            time: Duration::try_from_secs_f64(load.db_time).unwrap_or_default(),
            connection_sum: load.connection_sum as u64,
            connection_samples: load.connection_samples as u64,
        }
    }
}
