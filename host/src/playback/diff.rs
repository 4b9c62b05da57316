//! Shows how a list differs from the one that was expected.

use std::fmt::Display;

use crate::scenario::pattern::ANY;
use crate::script::abridged;
use crate::text::Escaped;

/// Lines that match are shown only this near to one that does not.
const CONTEXT_LINES: usize = 2;
const MAX_DIFF_LINES: usize = 40;
/// How far ahead a diff looks for an expected line.
const LOOK_AHEAD: usize = 200;

/// What differs, and lines that start with `-` for what was expected and `+` for what happened.
pub struct Mismatch {
    pub subject: String,
    pub lines: Vec<String>,
}

/// An expected item that is `...` stands for any number of items.
pub fn diff<W: Display, A: Display>(
    subject: &str,
    wanted: &[W],
    actual: &[A],
    fits: impl Fn(&W, &A) -> bool,
) -> Option<Mismatch> {
    let stretches: Vec<_> = wanted.split(|item| item.to_string() == ANY).collect();
    let is_stretch = |stretch: &[W], items: &[A]| stretch.iter().zip(items).all(|(wanted, item)| fits(wanted, item));
    let (mut lines, mut rest) = (Vec::new(), actual);
    for (index, stretch) in stretches.iter().enumerate() {
        let (follows_gap, is_last) = (index > 0, index + 1 == stretches.len());
        if follows_gap {
            let mut starts = 0..(rest.len() + 1).saturating_sub(stretch.len());
            let start = if is_last { starts.last() } else { starts.find(|start| is_stretch(stretch, &rest[*start..])) };
            rest = &rest[start.unwrap_or(0)..];
            lines.push((' ', ANY.to_owned()));
        }
        for item in *stretch {
            match rest.iter().take(LOOK_AHEAD).position(|other| fits(item, other)) {
                Some(skipped) => {
                    lines.extend(rest[..skipped].iter().map(|other| ('+', other.to_string())));
                    lines.push((' ', rest[skipped].to_string()));
                    rest = &rest[skipped + 1..];
                }
                None => lines.push(('-', item.to_string())),
            }
        }
    }
    lines.extend(rest.iter().map(|other| ('+', other.to_string())));
    mismatch(subject, &lines)
}

/// `None` if no line has a sign.
pub fn mismatch(subject: &str, all: &[(char, String)]) -> Option<Mismatch> {
    let is_near_change = |index: usize| {
        all[index.saturating_sub(CONTEXT_LINES)..all.len().min(index + CONTEXT_LINES + 1)]
            .iter()
            .any(|(sign, _)| *sign != ' ')
    };
    let mut shown = all.iter().enumerate().filter(|(index, _)| is_near_change(*index));
    let show = |(_, (sign, text)): (usize, &(char, String))| format!("{sign} {}", Escaped(&abridged(text)));
    let mut lines: Vec<_> = shown.by_ref().take(MAX_DIFF_LINES).map(show).collect();
    lines.extend(Some(shown.count()).filter(|more| *more > 0).map(|more| format!("and {more} more lines")));
    (!lines.is_empty()).then(|| Mismatch { subject: subject.to_owned(), lines })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fits(wanted: &[&str], actual: &[&str]) -> bool {
        match wanted.split_first() {
            None => actual.is_empty(),
            Some((&ANY, rest)) => (0..=actual.len()).any(|skipped| fits(rest, &actual[skipped..])),
            Some((first, rest)) => actual.first() == Some(first) && fits(rest, &actual[1..]),
        }
    }

    #[test]
    fn a_diff_shows_what_is_missing_and_what_is_extra() {
        let found = diff("", &["a", "b", "c"], &["a", "x", "c", "d"], PartialEq::eq).unwrap();
        assert_eq!(found.lines, ["  a", "- b", "+ x", "  c", "+ d"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn there_is_a_diff_exactly_when_the_lists_do_not_fit(
            wanted in prop::collection::vec(prop::sample::select(&["a", "b", ANY]), 0..6),
            actual in prop::collection::vec(prop::sample::select(&["a", "b"]), 0..6),
        ) {
            prop_assert_eq!(diff("", &wanted, &actual, PartialEq::eq).is_none(), fits(&wanted, &actual));
        }
    }
}
