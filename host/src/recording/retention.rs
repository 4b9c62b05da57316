//! What recordings are called, and which of them go when their folder is full.

use std::collections::BTreeMap;

use crate::digest::{sha256, unique_number};
use crate::outcome::Failure;

const MAX_FILES: u64 = 1000;
const MAX_BYTES: u64 = 256 << 20;

/// The parts of a name that group recordings. Each narrows the one before.
const GROUPS: [Part; 4] = [Part::Loop, Part::Reason, Part::Family, Part::Kind];

/// In their order in a name.
#[derive(Clone, Copy)]
enum Part {
    Loop,
    Time,
    Reason,
    Family,
    Kind,
}

/// A recording, whose name is `LOOP.TIME.REASON.FAMILY.KIND.NUMBER.toml`.
///
/// It is kept small because a full folder is listed again and again, by any thread, and malloc keeps for each thread
/// the most that it has used.
pub struct Stored {
    name: Box<str>,
    /// Where each of the first six parts of the name starts.
    starts: [u16; 6],
    bytes: u64,
}

pub fn is_recording_of(loop_name: &str, file: &str) -> bool {
    Stored::parse(file, 0).is_some_and(|stored| stored.part(Part::Loop) == in_file_name(loop_name))
}

fn in_file_name(loop_name: &str) -> String {
    loop_name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

pub fn file_name(loop_name: &str, started: jiff::Timestamp, failure: &Failure) -> String {
    // Ids and counts differ between failures of one kind.
    let words: Vec<_> =
        failure.message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect();
    let hash = |words: &[&str], place: &str| hex::encode(&sha256(&[words.join(" ").as_bytes(), place.as_bytes()])[..2]);
    format!(
        "{}.{}.{}.{}.{}.{:06x}.toml",
        in_file_name(loop_name),
        started.strftime("%Y%m%dT%H%M%S%6fZ"),
        failure.reason,
        hash(&words[..words.len().min(1)], ""),
        hash(&words, failure.backtrace.as_deref().unwrap_or_default()),
        unique_number() >> 40,
    )
}

/// Takes out those that must go to make room, each time the oldest of the most common kind, and gives their names.
pub fn take_surplus(stored: &mut Vec<Stored>, new_bytes: u64) -> Vec<Box<str>> {
    let mut gone = Vec::new();
    loop {
        let is_too_large = stored.iter().map(|one| one.bytes).sum::<u64>() + new_bytes > MAX_BYTES;
        if !is_too_large && (stored.len() as u64) < MAX_FILES {
            return gone;
        }
        let mut candidates: Vec<_> = stored.iter().enumerate().collect();
        for group in GROUPS {
            let mut weights = BTreeMap::<&str, (u64, std::cmp::Reverse<&str>)>::new();
            for (_, one) in &candidates {
                let (weight, oldest) =
                    weights.entry(one.part(group)).or_insert((0, std::cmp::Reverse(one.part(Part::Time))));
                *weight += if is_too_large { one.bytes } else { 1 };
                oldest.0 = oldest.0.min(one.part(Part::Time));
            }
            let heaviest = weights.into_iter().max_by_key(|(_, weight)| *weight).map(|(name, _)| name);
            candidates.retain(|(_, one)| Some(one.part(group)) == heaviest);
        }
        let Some((oldest, _)) = candidates.into_iter().min_by_key(|(_, one)| &one.name) else { return gone };
        gone.push(stored.swap_remove(oldest).name);
    }
}

impl Stored {
    pub fn parse(name: &str, bytes: u64) -> Option<Self> {
        let parts: Vec<_> = name.split('.').collect();
        let [_, time, _, family, kind, number, "toml"] = parts[..] else { return None };
        let is_hex = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_ours = [family, kind, number].into_iter().all(is_hex) && time.ends_with('Z') && !name.contains('/');
        let mut starts = [0; 6];
        for at in 1..starts.len() {
            starts[at] = u16::try_from(usize::from(starts[at - 1]) + parts[at - 1].len() + 1).ok()?;
        }
        is_ours.then(|| Self { name: name.into(), starts, bytes })
    }

    fn part(&self, part: Part) -> &str {
        let at = part as usize;
        &self.name[self.starts[at].into()..usize::from(self.starts[at + 1]) - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(second: i64, message: &str, bytes: u64) -> Stored {
        let time = jiff::Timestamp::from_second(second).unwrap();
        Stored::parse(&file_name("a.b/c", time, &Failure::retry(message)), bytes).unwrap()
    }

    #[test]
    fn a_common_kind_makes_room_however_its_messages_vary() {
        let letters = |number: i64| number.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>();
        let messages: [&dyn Fn(i64) -> String; 2] =
            [&|number| format!("order {number} was refused"), &|number| format!("no user {}", letters(number))];
        for message in messages {
            let common = (1..1100).map(|number| stored(number, &message(number), 1));
            let rare = stored(0, "the API changed", 1);
            let rare_name = rare.name.clone();
            let gone = take_surplus(&mut common.chain([rare]).collect(), 1);
            assert!(gone.len() == 101 && !gone.contains(&rare_name));
        }
    }

    #[test]
    fn the_oldest_of_the_largest_kind_makes_room_for_bytes() {
        let mut all = vec![stored(0, "small", 1), stored(2, "large", 100 << 20), stored(1, "large", 100 << 20)];
        let oldest_large = all[2].name.clone();
        assert_eq!(take_surplus(&mut all, 100 << 20), [oldest_large]);
    }
}
