//! The running host, as the endpoints see and steer it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::config::Source;
use crate::fleet::Fleet;
use crate::observe::{Feed, Heartbeat, Liveness, Log, Tail};
use crate::plugin::Plugin;
use crate::supervisor::Running;

pub struct Board {
    pub roster: Arc<Roster>,
    /// Every plugin is loaded, and its loop started.
    pub ready: AtomicBool,
    pub draining: CancellationToken,
    /// The drain has seen the last loop end, so event streams have nothing more to tell.
    pub loops_ended: CancellationToken,
    pub connections: TaskTracker,
    pub fleet: Arc<dyn Fleet>,
    pub liveness: Arc<Liveness>,
    pub log: Arc<Log>,
    pub feed: Arc<Feed>,
    pub reloads: mpsc::Sender<ReloadRequest>,
}

/// The host's loops, by name.
#[derive(Default)]
pub struct Roster(RwLock<BTreeMap<String, Arc<Entry>>>);

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub source: Source,
    pub running: Running,
    pub plugin: Arc<Plugin>,
    pub heartbeat: Arc<Heartbeat>,
    pub tail: Arc<Tail>,
    /// Set when a reload drops the loop.
    pub removed: CancellationToken,
}

/// An operator's wish to reload one loop, or all.
pub struct ReloadRequest {
    pub loop_name: Option<String>,
    /// What changed, or why it was rejected.
    pub reply: oneshot::Sender<Result<String, String>>,
}

impl Roster {
    pub fn get(&self, name: &str) -> Option<Arc<Entry>> {
        self.0.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Entry>> {
        self.0.read().values().cloned().collect()
    }

    /// The loop, if there is exactly one.
    pub fn only(&self) -> Option<Arc<Entry>> {
        let loops = self.0.read();
        loops.values().next().filter(|_| loops.len() == 1).cloned()
    }

    pub fn insert(&self, entry: Arc<Entry>) {
        self.0.write().insert(entry.name.clone(), entry);
    }

    pub fn remove(&self, name: &str) {
        self.0.write().remove(name);
    }
}
