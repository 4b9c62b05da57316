//! Durable state: staged by an iteration, committed by a store.

mod postgres;
mod reads;
mod sqlite;
mod staged;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

pub use self::reads::ReadPlan;
pub use self::staged::{Staged, check_entry};
use crate::config::HostSettings;
use crate::digest::{Hash, sha256};
use crate::text::Exact;

/// The layout of stored data. A store in a later format is refused.
pub const FORMAT_VERSION: u32 = 1;
/// The most keys that one call lists.
pub const MAX_LISTED: u32 = 10_000;
/// How long one commit or read may take, with its wait for a connection.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Keys, each with the hash of the value that it must still hold. Comparing values, not versions, makes
/// delete-and-recreate safe.
pub type Expected = Vec<(String, Option<Hash>)>;

/// Reads keys and values, which are kept apart for each loop. Keys sort by their UTF-8 bytes.
#[async_trait]
pub trait StateReader: Send + Sync {
    /// The value of `key` at an instant when `expected` holds, or else a conflict.
    async fn get(&self, loop_name: &str, key: &str, expected: Expected) -> Result<Option<Vec<u8>>, Error>;

    /// Up to `limit` keys from `start` on, in order.
    async fn keys_from(&self, loop_name: &str, start: &str, limit: u32) -> Result<Vec<String>, Error>;
}

/// As much of a store as an iteration needs.
#[async_trait]
pub trait IterationStore: StateReader {
    /// Where the data lives, fit for a log.
    fn location(&self) -> String;

    /// A reader that goes on seeing what its first read saw. While too many are in use there is none, unless it `waits`.
    async fn snapshot(&self, waits: bool) -> Option<Arc<dyn StateReader>>;

    /// Makes all of the writes durable, or none.
    async fn commit(&self, commit: Commit) -> Result<(), Error>;
}

#[async_trait]
pub trait StateStore: IterationStore {
    /// Whether anything may have been stored yet. A store that does not exist is made on first use.
    fn exists(&self) -> bool;

    /// The loops that have any keys, in order.
    async fn loops(&self) -> Result<Vec<String>, Error>;

    /// Sends everything that one loop, or all of them, held at one instant, a loop at a time.
    async fn export(&self, loop_name: Option<&str>, values: mpsc::Sender<StoredValue>) -> Result<(), Error>;

    /// Stores all of the parts in one commit, or none if they break off before [`ImportPart::End`].
    async fn import(&self, parts: mpsc::Receiver<ImportPart>) -> Result<(), Error>;
}

#[derive(Debug, Default)]
pub struct Commit {
    pub loop_name: String,
    pub expected: Expected,
    /// `None` deletes.
    pub writes: BTreeMap<String, Option<Vec<u8>>>,
}

pub enum ImportPart {
    Values { loop_name: String, values: BTreeMap<String, Vec<u8>> },
    End,
}

pub struct StoredValue {
    pub loop_name: String,
    pub key: String,
    pub value: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    TooLarge(String),
    #[error("another lane or host changed the state key {0:?} after this iteration read it; nothing was committed")]
    Conflict(String),
    #[error("{0}")]
    Unavailable(String),
    #[error(
        "the state in {location} has format {found}, and this wasm-iterate reads up to {FORMAT_VERSION}; upgrade \
         wasm-iterate"
    )]
    NewerFormat { location: String, found: u32 },
    #[error(
        "state is not granted: with redis set, choose where it lives with --state-store local, or a Postgres URL to \
         share it"
    )]
    NoStore,
}

/// The store that the settings name. Nothing is opened until it is used.
pub fn open(host: &HostSettings) -> anyhow::Result<Option<Arc<dyn StateStore>>> {
    Ok(match &host.state_store {
        _ if host.has_local_state() => Some(Arc::new(sqlite::Sqlite::new(&host.data_path()))),
        Some(url) => Some(Arc::new(postgres::Postgres::new(url.clone(), &host.namespace)?)),
        None => None,
    })
}

pub async fn in_time<T>(
    location: impl std::fmt::Display,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Err(Error::Unavailable(format!("the state in {location} did not answer in {}", Exact(TIME_LIMIT))));
    tokio::time::timeout(TIME_LIMIT, call).await.unwrap_or_else(late)
}

async fn snapshot_permit(snapshots: &Arc<Semaphore>, waits: bool) -> Option<OwnedSemaphorePermit> {
    if waits { snapshots.clone().acquire_owned().await.ok() } else { snapshots.clone().try_acquire_owned().ok() }
}

pub fn fingerprint(value: Option<&[u8]>) -> Option<Hash> {
    value.map(|value| sha256(&[value]))
}
