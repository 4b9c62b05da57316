//! The folder of recordings, and which of them go when it is full.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::save::FailedIteration;
use crate::digest::{sha256, unique_number};
use crate::outcome::Failure;
use crate::threads::ThreadShare;

const MAX_FILES: u64 = 1000;
const MAX_BYTES: u64 = 256 << 20;
/// How long a failed iteration waits for its recording to be written.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct RecordingFolder {
    pub path: PathBuf,
    /// Writes that have outlasted the patience. While there are any, no more are begun.
    stuck: Arc<AtomicUsize>,
    threads: ThreadShare,
    is_in_trouble: AtomicBool,
}

/// What a recording's name says: `LOOP.TIME.REASON.FAMILY.KIND.NUMBER.toml`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Stored {
    time: String,
    /// Its loop, its reason, its family and its kind. Each narrows the one before.
    groups: [String; 4],
    name: String,
    bytes: u64,
}

impl RecordingFolder {
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        let path = std::path::absolute(path)?;
        ensure!(!path.exists() || path.is_dir(), "{} is not a folder", path.display());
        Ok(Self { path, stuck: Arc::default(), threads: ThreadShare::default(), is_in_trouble: false.into() })
    }

    /// Gives the file, which is whole by then.
    pub async fn keep(&self, failed: FailedIteration) -> anyhow::Result<PathBuf> {
        const STUCK: &str = "the disk does not answer";
        ensure!(self.stuck.load(Relaxed) == 0, STUCK);
        let (folder, threads) = (self.path.clone(), self.threads.clone());
        let mut writing = Box::pin(async move { threads.run(move || write(&folder, failed)).await });
        if let Ok(written) = tokio::time::timeout(WRITE_TIMEOUT, &mut writing).await {
            return written?.inspect(|_| self.is_in_trouble.store(false, Relaxed));
        }
        let stuck = self.stuck.clone();
        stuck.fetch_add(1, Relaxed);
        tokio::spawn(async move {
            let _nobody_waits = writing.await;
            stuck.fetch_sub(1, Relaxed);
        });
        bail!(STUCK)
    }

    /// Whether a failure to keep one is the first since one was kept.
    pub fn is_first_trouble(&self) -> bool {
        !self.is_in_trouble.swap(true, Relaxed)
    }
}

pub fn is_recording_of(loop_name: &str, file: &str) -> bool {
    Stored::parse(file, 0).is_some_and(|stored| stored.groups[0] == in_file_name(loop_name))
}

fn in_file_name(loop_name: &str) -> String {
    loop_name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

fn write(folder: &Path, failed: FailedIteration) -> anyhow::Result<PathBuf> {
    let name = file_name(&failed.settings.name, failed.started_at, &failed.failure);
    let text = failed.into_text()?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let stored = fs::read_dir(folder)?.flatten().filter_map(|entry| {
        Stored::parse(entry.file_name().to_str()?, entry.metadata().ok().filter(fs::Metadata::is_file)?.len())
    });
    for old in surplus(stored.collect(), text.len() as u64) {
        let _another_lane_was_first = fs::remove_file(folder.join(old));
    }
    // Only its owner can read it, and it is removed unless it is written whole.
    let mut file = tempfile::Builder::new()
        .prefix(".recording")
        .tempfile_in(folder)
        .map_err(|error| std::io::Error::from(error.kind()))?;
    file.as_file_mut().write_all(text.as_bytes())?;
    file.persist(folder.join(&name)).ok().context("it cannot be given its name")?;
    Ok(folder.join(name))
}

fn file_name(loop_name: &str, started: jiff::Timestamp, failure: &Failure) -> String {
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

/// The names of those that must go to make room: each time the oldest of the most common kind.
fn surplus(mut stored: Vec<Stored>, new_bytes: u64) -> Vec<String> {
    let mut gone = Vec::new();
    loop {
        let is_too_large = stored.iter().map(|one| one.bytes).sum::<u64>() + new_bytes > MAX_BYTES;
        if !is_too_large && (stored.len() as u64) < MAX_FILES {
            return gone;
        }
        let mut candidates: Vec<_> = stored.iter().enumerate().collect();
        for level in 0..4 {
            let mut weights = BTreeMap::<&str, (u64, std::cmp::Reverse<&str>)>::new();
            for (_, one) in &candidates {
                let (weight, oldest) = weights.entry(&one.groups[level]).or_insert((0, std::cmp::Reverse(&one.time)));
                *weight += if is_too_large { one.bytes } else { 1 };
                oldest.0 = oldest.0.min(&one.time);
            }
            let heaviest = weights.into_iter().max_by_key(|(_, weight)| *weight).map(|(group, _)| group);
            candidates.retain(|(_, one)| Some(one.groups[level].as_str()) == heaviest);
        }
        let Some((oldest, _)) = candidates.into_iter().min_by_key(|(_, one)| *one) else { return gone };
        gone.push(stored.swap_remove(oldest).name);
    }
}

impl Stored {
    fn parse(name: &str, bytes: u64) -> Option<Self> {
        let [loop_name, time, reason, family, kind, number, "toml"] = name.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_hex = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_ours = [family, kind, number].into_iter().all(is_hex) && time.ends_with('Z') && !name.contains('/');
        let groups = [loop_name, reason, family, kind].map(str::to_owned);
        is_ours.then(|| Self { time: time.to_owned(), groups, name: name.to_owned(), bytes })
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
            let gone = surplus(common.chain([rare]).collect(), 1);
            assert!(gone.len() == 101 && !gone.contains(&rare_name));
        }
    }

    #[test]
    fn the_oldest_of_the_largest_kind_makes_room_for_bytes() {
        let all = vec![stored(0, "small", 1), stored(2, "large", 100 << 20), stored(1, "large", 100 << 20)];
        let oldest_large = all[2].name.clone();
        assert_eq!(surplus(all, 100 << 20), [oldest_large]);
    }
}
