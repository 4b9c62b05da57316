//! Holds a run against what its scenario expects.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::Played;
use super::database::Rows;
use super::diff::{Mismatch, diff, mismatch};
use crate::scenario::pattern::{self, ANY};
use crate::scenario::{Cell, Data, Expect, ExpectedOutcome, Outcomes, Scenario, TimeLength};
use crate::script::{Unanswered, abridged};
use crate::text::{Escaped, Exact};

/// Whether what was expected is met by what happened.
type Fits = fn(&[u8], &[u8]) -> bool;

pub fn mismatches(Scenario { expect, fault, .. }: &Scenario, played: &Played) -> Vec<Mismatch> {
    if let Some(cut_short) = cut_short(played) {
        return vec![cut_short];
    }
    let is_text = |wanted: &String, line: &String| pattern::matches(wanted.as_bytes(), line.as_bytes());
    let starts: Vec<_> = played.iterations.iter().map(|(start, _)| Exact(*start).to_string()).collect();
    let wanted_starts =
        |starts: &Vec<TimeLength>| starts.iter().map(|start| Exact(start.0).to_string()).collect::<Vec<_>>();
    let wanted_queries =
        |queries: &Vec<String>| queries.iter().map(|sql| pattern::on_one_line(sql)).collect::<Vec<_>>();
    // A statement that is expected without parameters may have any.
    let is_query =
        |wanted: &String, query: &String| is_text(wanted, query) || is_text(&format!("{wanted} with ({ANY})"), query);
    let last_fault =
        fault.iter().filter_map(|fault| fault.iteration).max().filter(|last| last.get() > starts.len() as u64);
    let course = [
        last_fault.map(|last| Mismatch {
            subject: format!("it ended before the fault of iteration {last}"),
            lines: Vec::new(),
        }),
        outcomes(expect.outcomes.as_ref(), played),
        expect.starts.as_ref().and_then(|wanted| diff("starts", &wanted_starts(wanted), &starts, PartialEq::eq)),
        expect.gave_up.and_then(|wanted| diff("gave-up", &[wanted], &[played.has_given_up], PartialEq::eq)),
        expect.output.as_ref().and_then(|wanted| diff("output", wanted, &played.output, is_text)),
        expect.requests.as_ref().and_then(|wanted| requests(wanted, &played.call_log.requests)),
        expect
            .queries
            .as_ref()
            .and_then(|wanted| diff("queries", &wanted_queries(wanted), &played.call_log.queries, is_query)),
    ];
    course.into_iter().flatten().chain(end_mismatches(expect, played, pattern::matches)).collect()
}

pub fn cut_short(played: &Played) -> Option<Mismatch> {
    let unanswered = played.unanswered.as_ref().map(|call| Mismatch {
        subject: "the scenario has no answer to a call".into(),
        lines: show_unanswered(call, "the scenario"),
    });
    unanswered.or(played.runaway.clone().map(|subject| Mismatch { subject, lines: Vec::new() }))
}

/// Both sides, from a little before where they part.
pub fn show_unanswered(Unanswered { asked, known }: &Unanswered, file: &str) -> Vec<String> {
    const LEAD: usize = 200;
    let same = asked.bytes().zip(known.bytes()).take_while(|(one, other)| one == other).count();
    let from = asked.floor_char_boundary(same.saturating_sub(LEAD));
    let show = |text: &str| format!("{}{}", if from > 0 { "…" } else { "" }, Escaped(&abridged(&text[from..])));
    let labels = ["the plugin asks:".to_owned(), format!("{file} has:")];
    let width = labels.iter().map(String::len).max().unwrap_or(0);
    labels.iter().zip([asked, known]).map(|(label, text)| format!("{label:width$} {}", show(text))).collect()
}

/// Those of the state, the files and the rows at the end.
pub fn end_mismatches(expect: &Expect, played: &Played, fits: Fits) -> Vec<Mismatch> {
    let state = expect.state.as_ref().and_then(|wanted| entries("state", wanted, &played.state, Clone::clone, fits));
    let path = |path: &std::path::PathBuf| path.display().to_string();
    let files = expect.files.as_ref().and_then(|wanted| entries("files", wanted, &played.files, path, fits));
    let rows = expect.rows.iter().filter_map(|(sql, wanted)| rows(sql, wanted, played.rows.get(sql)?, fits));
    state.into_iter().chain(files).chain(rows).collect()
}

fn outcomes(wanted: Option<&Outcomes>, played: &Played) -> Option<Mismatch> {
    let actual: Vec<_> = played.iterations.iter().map(|(_, outcome)| ExpectedOutcome::of(outcome)).collect();
    match wanted {
        Some(Outcomes::InOrder(wanted)) => diff("outcomes", wanted, &actual, ExpectedOutcome::matches),
        Some(Outcomes::Counted(counts)) => {
            let mut found = BTreeMap::<_, u64>::new();
            for outcome in &actual {
                let fitting = counts.iter().filter(|(wanted, _)| wanted.matches(outcome));
                let is_full =
                    |(wanted, count): &&(ExpectedOutcome, u64)| found.get(&wanted.to_string()).unwrap_or(&0) >= count;
                let counted_as = fitting.min_by_key(is_full).map(|(wanted, _)| wanted);
                *found.entry(counted_as.unwrap_or(outcome).to_string()).or_default() += 1;
            }
            let wanted =
                counts.iter().filter(|(_, count)| *count > 0).map(|(outcome, count)| (outcome.to_string(), *count));
            let lines = |counts: BTreeMap<_, _>| {
                counts.into_iter().map(|(outcome, count)| format!("{count} × {outcome}")).collect::<Vec<_>>()
            };
            diff("outcomes", &lines(wanted.collect()), &lines(found), PartialEq::eq)
        }
        None if actual.is_empty() => Some(Mismatch {
            subject: "no iteration ran; if that is meant, expect outcomes = []".into(),
            lines: Vec::new(),
        }),
        None => {
            let (index, _) = played.iterations.iter().enumerate().find(|(_, (_, outcome))| outcome.is_err())?;
            diff(&format!("iteration {}", index + 1), &["success"], &actual[index..=index], |_, _| false)
        }
    }
}

/// Each is a method and a URL, and then perhaps a body.
fn requests(wanted: &[String], actual: &[(String, Data)]) -> Option<Mismatch> {
    let actual: Vec<_> =
        actual.iter().map(|(request, body)| format!("{request} {body}").trim_end().to_owned()).collect();
    let fits = |wanted: &String, actual: &String| {
        let mut parts = actual.splitn(3, ' ');
        pattern::matches(wanted.as_bytes(), actual.as_bytes())
            || wanted
                .splitn(3, ' ')
                .all(|wanted| pattern::matches(wanted.as_bytes(), parts.next().unwrap_or_default().as_bytes()))
    };
    diff("requests", wanted, &actual, fits)
}

/// All of them: a key that is not expected must not be there.
fn entries<K: Ord>(
    subject: &str,
    wanted: &BTreeMap<K, Data>,
    actual: &BTreeMap<K, Vec<u8>>,
    name: fn(&K) -> String,
    fits: Fits,
) -> Option<Mismatch> {
    let mut lines = Vec::new();
    for key in wanted.keys().chain(actual.keys()).collect::<std::collections::BTreeSet<_>>() {
        let (wanted, actual) = (wanted.get(key), actual.get(key));
        if wanted.zip(actual).is_none_or(|(wanted, actual)| !fits(&wanted.0, actual)) {
            lines.extend(wanted.map(|value| ('-', format!("{} = {value}", name(key)))));
            lines.extend(actual.map(|value| ('+', format!("{} = {}", name(key), Data(value.clone())))));
        }
    }
    mismatch(subject, &lines)
}

fn rows(name: &str, wanted: &[Vec<Cell>], actual: &Rows, fits: Fits) -> Option<Mismatch> {
    struct Row(Vec<Cell>);
    impl Display for Row {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(" | "))
        }
    }
    let wanted: Vec<_> = wanted.iter().cloned().map(Row).collect();
    let actual: Vec<_> = actual.iter().map(|row| Row(row.iter().cloned().map(Cell::new).collect())).collect();
    let fits = |Row(wanted): &Row, Row(actual): &Row| {
        wanted.len() == actual.len()
            && wanted.iter().zip(actual).all(|(wanted, cell)| wanted.matches_by(fits, cell.text.as_deref()))
    };
    diff(&format!("rows of {}", pattern::on_one_line(name)), &wanted, &actual, fits)
}
