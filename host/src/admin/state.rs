//! The running host, as the endpoints see and steer it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::fleet::Fleet;
use crate::journal::Journal;
use crate::observe::{Feed, Liveness, Log};
use crate::registry::LoopRegistry;

pub struct AdminState {
    pub registry: Arc<LoopRegistry>,
    /// Every plugin is loaded, and its loop started.
    pub ready: AtomicBool,
    pub draining: CancellationToken,
    /// The drain has seen the last loop end, so event streams have nothing more to tell.
    pub loops_ended: CancellationToken,
    pub connections: TaskTracker,
    pub fleet: Arc<dyn Fleet>,
    pub journal: Arc<Journal>,
    pub liveness: Arc<Liveness>,
    pub log: Arc<Log>,
    pub feed: Arc<Feed>,
    pub reloads: mpsc::Sender<ReloadRequest>,
}

/// An operator's wish to reload one loop, or all.
pub struct ReloadRequest {
    pub loop_name: Option<String>,
    /// What changed, or why it was rejected.
    pub reply: oneshot::Sender<Result<String, String>>,
}

pub type ReloadChannel = (mpsc::Sender<ReloadRequest>, mpsc::Receiver<ReloadRequest>);

impl ReloadRequest {
    pub fn channel() -> ReloadChannel {
        mpsc::channel(16)
    }
}
