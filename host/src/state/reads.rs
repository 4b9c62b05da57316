//! What one iteration has read, all of which was true at one instant.
//!
//! Either each read checks that the earlier ones still hold, or reads go to a snapshot. Checking holds nothing
//! open, but can conflict, and its cost grows with the keys. So a loop's last iteration decides how the next starts.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, Expected, IterationStore, StateReader, fingerprint};
use crate::digest::Hash;

const MAX_READS: usize = 100_000;
/// The most keys, and bytes of values, that are checked again at each read.
const RECHECKED_KEYS: usize = 16;
const RECHECKED_BYTES: usize = 256 << 10;
/// Up to this many times those, checking goes on while no snapshot is free. Beyond, its cost would grow as their square.
const WAIT_FACTOR: usize = 16;
/// A snapshot holds a transaction open, which should not last through a handler's other work.
const SNAPSHOT_IDLE: Duration = Duration::from_millis(250);

/// How an iteration begins to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadPlan {
    /// For one that reads a single key, or that writes, and so would conflict at its commit anyway.
    Check,
    /// From a snapshot, for as long as reads follow each other closely.
    #[default]
    Snapshot,
    /// From one snapshot to its end, so that no writer can starve it.
    LastingSnapshot,
}

#[derive(Default)]
pub struct Reads {
    plan: ReadPlan,
    /// Read since the last checkpoint. A commit checks all of them.
    current: HashMap<String, Option<Hash>>,
    current_bytes: usize,
    /// Read before it. A commit checks those that it writes.
    earlier: HashMap<String, Option<Hash>>,
    snapshot: Option<Snapshot>,
    committed: bool,
}

struct Snapshot {
    reader: Weak<dyn StateReader>,
    used: Arc<Notify>,
    _owner: AbortOnDropHandle<()>,
}

impl Reads {
    pub fn new(plan: ReadPlan) -> Self {
        Self { plan, ..Self::default() }
    }

    pub fn next_plan(&self, conflicted: bool) -> ReadPlan {
        match self.plan {
            _ if self.committed => ReadPlan::Check,
            _ if conflicted => ReadPlan::LastingSnapshot,
            _ if self.current.len() < 2 => ReadPlan::Check,
            ReadPlan::Check | ReadPlan::Snapshot => ReadPlan::Snapshot,
            ReadPlan::LastingSnapshot => ReadPlan::LastingSnapshot,
        }
    }

    pub fn check_room_for(&self, key: &str) -> Result<(), Error> {
        if self.current.len() + self.earlier.len() >= MAX_READS && !self.current.contains_key(key) {
            return Err(Error::TooLarge(format!(
                "an iteration may read {MAX_READS} state keys; return `now` and go on in the next"
            )));
        }
        Ok(())
    }

    pub async fn get(&mut self, store: &dyn IterationStore, name: &str, key: String) -> Result<Option<Vec<u8>>, Error> {
        // A key that is read again is not looked up in a snapshot, or a handler that waits for it to change would hang.
        if let Some(seen) = self.current.get(&key) {
            return store.get(name, &key, vec![(key.clone(), *seen)]).await;
        }
        let value = match self.snapshot() {
            Some(snapshot) => snapshot.get(name, &key, Expected::new()).await?,
            None => self.check_and_get(store, name, &key).await?,
        };
        self.current_bytes += value.as_ref().map_or(0, Vec::len);
        self.earlier.remove(&key);
        self.current.insert(key, fingerprint(value.as_deref()));
        Ok(value)
    }

    /// The snapshot that reads go to, if there is one.
    pub fn snapshot(&self) -> Option<Arc<dyn StateReader>> {
        let snapshot = self.snapshot.as_ref()?;
        snapshot.used.notify_one();
        snapshot.reader.upgrade()
    }

    /// What a commit of `writes` must check. Reads start afresh after it.
    pub fn take_for_commit(&mut self, writes: &BTreeMap<String, Option<Vec<u8>>>) -> Expected {
        let rewritten = writes.keys().filter_map(|key| self.earlier.remove_entry(key));
        let expected: Expected = rewritten.chain(self.current.drain()).collect();
        for (key, seen) in &expected {
            self.earlier.insert(key.clone(), writes.get(key).map_or(*seen, |value| fingerprint(value.as_deref())));
        }
        self.current_bytes = 0;
        self.snapshot = None;
        self.committed = true;
        self.plan = ReadPlan::Check;
        expected
    }

    async fn check_and_get(
        &mut self,
        store: &dyn IterationStore,
        name: &str,
        key: &str,
    ) -> Result<Option<Vec<u8>>, Error> {
        let expected = self.current.clone().into_iter().collect();
        let is_costly = self.current.len() > RECHECKED_KEYS || self.current_bytes > RECHECKED_BYTES;
        let waits =
            self.current.len() > WAIT_FACTOR * RECHECKED_KEYS || self.current_bytes > WAIT_FACTOR * RECHECKED_BYTES;
        let snapshot = if is_costly || self.plan != ReadPlan::Check { store.snapshot(waits).await } else { None };
        let Some(reader) = snapshot else { return store.get(name, key, expected).await };
        let value = reader.get(name, key, expected).await?;
        let idle = if self.plan == ReadPlan::LastingSnapshot { Duration::MAX } else { SNAPSHOT_IDLE };
        self.snapshot = Some(Snapshot::keep_until_idle(reader, idle));
        Ok(value)
    }
}

impl Snapshot {
    fn keep_until_idle(reader: Arc<dyn StateReader>, idle: Duration) -> Self {
        let (weak, used) = (Arc::downgrade(&reader), Arc::new(Notify::new()));
        let uses = used.clone();
        let owner = tokio::spawn(async move {
            while tokio::time::timeout(idle, uses.notified()).await.is_ok() {}
            drop(reader);
        });
        Self { reader: weak, used, _owner: AbortOnDropHandle::new(owner) }
    }
}
