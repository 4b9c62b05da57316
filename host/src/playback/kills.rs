//! `--kill-everywhere`: kills the handler at each point in turn, and compares what follows with an undisturbed run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Mismatch, compare};
use super::{Mode, Played, Player};
use crate::scenario::{Cell, Data, Expect, Fault, ScenarioFile, pattern};
use crate::script::abridged;

pub const MAX_POINTS: usize = 1000;

pub struct KillReport {
    pub points_tried: usize,
    /// Each point after which something differed.
    pub findings: Vec<(String, Vec<Mismatch>)>,
}

/// `None` for a scenario that stops its loop, which then cannot recover.
pub async fn kill_everywhere(
    player: &mut Player,
    file: &Arc<ScenarioFile>,
    undisturbed: &Played,
) -> anyhow::Result<Option<KillReport>> {
    if file.scenario.fault.iter().any(Fault::is_stop) {
        return Ok(None);
    }
    let mut report = KillReport { points_tried: undisturbed.call_log.points.min(MAX_POINTS), findings: Vec::new() };
    for point in 0..report.points_tried {
        let played = player.play(file, Mode::Kill { point, iterations: undisturbed.iterations.len() as u64 }).await?;
        let found = differences(&file.scenario.expect, undisturbed, &played);
        if let Some(point) = played.call_log.killed.filter(|_| !found.is_empty()) {
            report.findings.push((point, found));
        }
    }
    Ok(Some(report))
}

/// Where the scenario says what the end must be, that counts, since it can leave times and ids open.
fn differences(expect: &Expect, undisturbed: &Played, played: &Played) -> Vec<Mismatch> {
    if let Some(cut_short) = compare::cut_short(played) {
        return vec![cut_short];
    }
    let mut found = effects(&undisturbed.call_log.effects, &played.call_log.effects);
    let cells = |rows: &super::Rows| rows.iter().map(|row| row.iter().cloned().map(Cell::new).collect()).collect();
    let rows = || undisturbed.rows.iter().map(|(table, rows)| (table.clone(), cells(rows))).collect();
    let unstated = Expect {
        state: expect.state.is_none().then(|| as_data(&undisturbed.state)),
        files: expect.files.is_none().then(|| as_data(&undisturbed.files)),
        rows: if expect.rows.is_empty() { rows() } else { Default::default() },
        ..Expect::default()
    };
    found.extend(compare::end_mismatches(expect, played, pattern::matches));
    found.extend(compare::end_mismatches(&unstated, played, pattern::is_same));
    found
}

fn as_data<K: Clone + Ord>(entries: &BTreeMap<K, Vec<u8>>) -> BTreeMap<K, Data> {
    entries.iter().map(|(key, value)| (key.clone(), Data(value.clone()))).collect()
}

fn effects(undisturbed: &BTreeMap<String, u64>, killed: &BTreeMap<String, u64>) -> Vec<Mismatch> {
    let names: std::collections::BTreeSet<_> = undisturbed.keys().chain(killed.keys()).collect();
    let difference = |name: &String| {
        let [before, after] = [undisturbed, killed].map(|counts| counts.get(name).copied().unwrap_or(0));
        let verdict = if after > before { "was repeated" } else { "was lost" };
        let subject = format!("{} {verdict}: it happened {after} times in the place of {before}", abridged(name));
        (after != before).then_some(Mismatch { subject, lines: Vec::new() })
    };
    names.into_iter().filter_map(difference).collect()
}
