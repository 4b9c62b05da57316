//! The running host, as the endpoints see and steer it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::clock::Moment;
use crate::config::{FleetServer, HostSettings};
use crate::fleet::Fleet;
use crate::health::{HostFacts, HostPhase, LoopHealth};
use crate::journal::Journal;
use crate::observe::{Feed, Liveness, Log, NoticeLog};
use crate::registry::LoopRegistry;

pub struct AdminState {
    pub registry: Arc<LoopRegistry>,
    pub settings: Arc<HostSettings>,
    pub notices: Arc<NoticeLog>,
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

impl AdminState {
    pub fn phase(&self) -> HostPhase {
        match (self.draining.is_cancelled(), self.ready.load(Relaxed)) {
            (true, _) => HostPhase::Draining,
            (false, false) => HostPhase::Loading,
            (false, true) => HostPhase::Running,
        }
    }

    pub fn facts(&self) -> HostFacts {
        let server_name = |server| if server == FleetServer::Redis { "Redis" } else { "Postgres" };
        HostFacts {
            name: crate::text::host_name(),
            now: Timestamp::now(),
            phase: self.phase(),
            stuck: self.liveness.check(Moment::now()).err(),
            fleet: self.settings.fleet_server().map(server_name),
            fleet_reachable: self.fleet.is_reachable(),
            rejected_reload: self.notices.get().rejection,
        }
    }

    /// In the order of their names.
    pub fn loops(&self) -> Vec<LoopHealth> {
        let now = Timestamp::now();
        self.registry.all().iter().map(|one| one.health(now)).collect()
    }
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
