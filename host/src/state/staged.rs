//! One iteration's view of its loop's state: what it has read, and what it means to write.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::reads::{ReadPlan, Reads};
use super::{Commit, Error, IterationStore, MAX_LISTED, StateReader};
use crate::clock::Moment;
use crate::text::Rounded;

const MAX_KEY_BYTES: usize = 1024;
const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_PENDING_BYTES: usize = 16 << 20;
/// What a write is taken to cost beside its key and value.
const WRITE_OVERHEAD: usize = 64;
const AWAY_AFTER: Duration = Duration::from_millis(250);

pub struct Staged {
    store: Arc<dyn IterationStore>,
    loop_name: String,
    reads: Reads,
    writes: BTreeMap<String, Option<Vec<u8>>>,
    pending_bytes: usize,
    /// A task of its own, so that stopping the iteration does not stop the commit.
    committing: Option<JoinHandle<Result<(), Error>>>,
    /// A conflict or an outage, which fails the iteration whatever the plugin makes of it.
    failure: Option<Error>,
    /// When the store was asked something that it has not answered yet.
    asked: Option<Moment>,
}

/// Refuses a key or a value that is past its limit.
pub fn check_entry(key: &str, value: Option<&[u8]>) -> Result<(), Error> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::TooLarge(format!(
            "a state key may have {MAX_KEY_BYTES} bytes, and this one has {}",
            key.len()
        )));
    }
    match value.map_or(0, <[u8]>::len) {
        size if size > MAX_VALUE_BYTES => Err(Error::TooLarge(format!(
            "a state value may have 1MiB, and the one for {key:?} has {size} bytes; split it over several keys"
        ))),
        _ => Ok(()),
    }
}

impl Staged {
    pub fn new(store: Arc<dyn IterationStore>, loop_name: String, plan: ReadPlan) -> Self {
        Self {
            store,
            loop_name,
            reads: Reads::new(plan),
            writes: BTreeMap::new(),
            pending_bytes: 0,
            committing: None,
            failure: None,
            asked: None,
        }
    }

    pub async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>, Error> {
        self.check_not_failed()?;
        check_entry(&key, None)?;
        if let Some(pending) = self.writes.get(&key) {
            return Ok(pending.clone());
        }
        self.reads.check_room_for(&key)?;
        self.asked = Some(Moment::now());
        let value = self.reads.get(&*self.store, &self.loop_name, key).await;
        self.note(value)
    }

    pub async fn keys(&mut self, prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<String>, Error> {
        self.check_not_failed()?;
        check_entry(prefix, None).and(check_entry(after.unwrap_or_default(), None))?;
        let start = after.map_or_default(|key| format!("{key}\0")).max(prefix.to_owned());
        let pending = || {
            self.writes
                .range::<str, _>((Bound::Included(start.as_str()), Bound::Unbounded))
                .take_while(|(key, _)| key.starts_with(prefix))
        };
        // One more than the cap tells a full page from a listing that is too long.
        let wanted = limit.min(MAX_LISTED + 1) as usize;
        self.asked = Some(Moment::now());
        let mut keys = BTreeSet::new();
        let mut from = start.clone();
        let reader: Arc<dyn StateReader> = self.reads.snapshot().unwrap_or_else(|| self.store.clone());
        let stored = loop {
            let page = match reader.keys_from(&self.loop_name, &from, wanted as u32).await {
                Ok(page) => page,
                Err(error) => break Err(error),
            };
            let more = page
                .last()
                .filter(|last| page.len() == wanted && last.starts_with(prefix))
                .map(|last| format!("{last}\0"));
            keys.extend(
                page.into_iter().filter(|key| key.starts_with(prefix) && !matches!(self.writes.get(key), Some(None))),
            );
            match more {
                Some(next) if keys.len() < wanted => from = next,
                _ => break Ok(()),
            }
        };
        keys.extend(pending().filter(|(_, value)| value.is_some()).take(wanted).map(|(key, _)| key.clone()));
        self.note(stored)?;
        if keys.len().min(wanted) > MAX_LISTED as usize {
            return Err(Error::TooLarge(format!(
                "one call may list {MAX_LISTED} state keys; page through them with `after`"
            )));
        }
        Ok(keys.into_iter().take(wanted).collect())
    }

    /// Stages a write, or with `None` a removal.
    pub fn write(&mut self, key: String, value: Option<Vec<u8>>) -> Result<(), Error> {
        self.check_not_failed()?;
        check_entry(&key, value.as_deref())?;
        let cost = |value: &Option<Vec<u8>>| WRITE_OVERHEAD + key.len() + value.as_ref().map_or(0, Vec::len);
        let pending_bytes = self.pending_bytes - self.writes.get(&key).map_or(0, cost) + cost(&value);
        if pending_bytes > MAX_PENDING_BYTES {
            return Err(Error::TooLarge(
                "pending state writes may total 16MiB; call checkpoint between batches".into(),
            ));
        }
        self.pending_bytes = pending_bytes;
        self.writes.insert(key, value);
        Ok(())
    }

    /// How the loop's next iteration should read.
    pub fn next_plan(&self) -> ReadPlan {
        self.reads.next_plan(matches!(self.failure, Some(Error::Conflict(_))))
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub async fn commit(&mut self) -> Result<(), Error> {
        self.check_not_failed()?;
        if self.has_writes() {
            let writes = std::mem::take(&mut self.writes);
            let expected = self.reads.take_for_commit(&writes);
            self.pending_bytes = 0;
            let (store, commit) = (self.store.clone(), Commit { loop_name: self.loop_name.clone(), expected, writes });
            self.asked = Some(Moment::now());
            self.committing = Some(tokio::spawn(async move { store.commit(commit).await }));
        }
        self.finish_commit().await
    }

    /// Waits for a commit that has begun, and gives any conflict or outage that the iteration has met.
    pub async fn finish_commit(&mut self) -> Result<(), Error> {
        if let Some(commit) = &mut self.committing {
            let outcome = commit.await.unwrap_or_else(|error| Err(Error::Unavailable(error.to_string())));
            self.committing = None;
            self.note(outcome)?;
        }
        self.check_not_failed()
    }

    /// An outage, if the store has left a question unanswered for longer than a healthy one would.
    pub fn silence(&self, now: Moment) -> Option<Error> {
        let waited = self.asked.map(|asked| now.since(asked)).filter(|waited| *waited >= AWAY_AFTER)?;
        Some(Error::Unavailable(format!(
            "the state in {} did not answer for {}",
            self.store.location(),
            Rounded(waited)
        )))
    }

    fn note<T>(&mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        self.asked = None;
        outcome.inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn check_not_failed(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::state::sqlite::Sqlite;

    #[tokio::test]
    async fn a_value_kept_across_a_checkpoint_cannot_overwrite_a_newer_one() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Sqlite::new(folder.path()));
        let [mut slow, mut other] = [(); 2].map(|()| Staged::new(store.clone(), "a".into(), ReadPlan::default()));
        slow.get("n".into()).await.unwrap();
        for value in [1, 2] {
            slow.write("n".into(), Some(vec![value])).unwrap();
            slow.commit().await.unwrap();
        }
        other.write("n".into(), Some(vec![9])).unwrap();
        other.commit().await.unwrap();
        slow.write("n".into(), Some(vec![3])).unwrap();
        assert_eq!(slow.commit().await, Err(Error::Conflict("n".into())));
    }

    #[tokio::test]
    async fn a_read_after_anothers_commit_is_a_conflict_or_comes_from_before_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Sqlite::new(folder.path()));
        let mut plan = ReadPlan::Check;
        for (name, expected) in [("first", Err(Error::Conflict("a".into()))), ("second", Ok(None))] {
            let [mut reader, mut writer] = [(); 2].map(|()| Staged::new(store.clone(), name.into(), plan));
            assert_eq!(reader.get("a".into()).await, Ok(None));
            ["a", "b"].into_iter().for_each(|key| writer.write(key.into(), Some(vec![1])).unwrap());
            writer.commit().await.unwrap();
            assert_eq!(reader.get("b".into()).await, expected);
            plan = reader.next_plan();
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::testing::seeded() })]

        #[test]
        fn a_listing_merges_stored_and_pending_keys(
            stored in prop::collection::btree_set("[ab\0é]{0,3}", 0..20),
            pending in prop::collection::btree_map("[ab\0é]{0,3}", any::<bool>(), 0..20),
            prefix in "[ab]?", after in prop::option::of("[ab\0é]{0,2}"), limit in 0..6u32,
        ) {
            let mut model = stored.clone();
            let folder = tempfile::tempdir().unwrap();
            let listed = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
                let mut staged = Staged::new(Arc::new(Sqlite::new(folder.path())), "a".into(), ReadPlan::default());
                stored.into_iter().try_for_each(|key| staged.write(key, Some(vec![])))?;
                staged.commit().await?;
                for (key, present) in pending {
                    if present { model.insert(key.clone()) } else { model.remove(&key) };
                    staged.write(key, present.then(Vec::new))?;
                }
                staged.keys(&prefix, after.as_deref(), limit).await
            });
            let matches = |key: &String| key.starts_with(&prefix) && after.as_ref().is_none_or(|after| key > after);
            prop_assert_eq!(listed, Ok(model.into_iter().filter(matches).take(limit as usize).collect()));
        }
    }
}
