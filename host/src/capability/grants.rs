//! What one loop's plugin is allowed, checked once.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::Context;
use parking_lot::Mutex;

use super::http::Clients;
use super::telemetry::Metrics;
use crate::config::{DirGrant, LoopSettings};
use crate::error::Error;
use crate::event::EventKind;
use crate::postgres::{self, Pool, Target};
use crate::state::StateStore;
use crate::supervisor::IterationClock;
use crate::tls::Trust;

/// So that lanes which each hold a transaction can still run a statement beside it.
const SPARE_CONNECTIONS: u32 = 10;
/// A plugin can be denied without end, so only this many different complaints are logged.
const MAX_COMPLAINTS: usize = 100;

pub struct Grants {
    pub settings: Arc<LoopSettings>,
    pub resources: Arc<LoopResources>,
    pub trust: Trust,
    pub(super) dirs: Vec<DirGrant>,
    pub(super) http: Clients,
    pub(super) postgres: Option<Arc<Pool>>,
}

/// What a loop keeps when its code or its settings are replaced.
#[derive(Default)]
pub struct LoopResources {
    pub metrics: Metrics,
    /// Linear memory of the loop's live instances.
    pub memory_bytes: AtomicU64,
    pub fuel_used: AtomicU64,
    pub(super) store: Option<Arc<dyn StateStore>>,
    pub(super) read_plan: Mutex<crate::state::ReadPlan>,
    pub(super) store_announced: AtomicBool,
    complaints: Mutex<HashSet<String>>,
}

impl Grants {
    pub fn new(settings: LoopSettings, resources: Arc<LoopResources>) -> Result<Arc<Self>, Error> {
        Error::refuse(Self::problems(&settings))?;
        let trust = Trust::new(settings.ca_file.as_deref()).map_err(|error| Error::setting("ca-file", error))?;
        let dirs =
            settings.dir.iter().map(resolve).collect::<Result<_, _>>().map_err(|error| Error::setting("dir", error))?;
        let pool_size = settings.postgres_pool_size.map_or(settings.lanes() + SPARE_CONNECTIONS, Into::into);
        let pool = |url| Pool::new(url, trust.clone(), postgres::application_name(&settings.name), pool_size);
        let postgres = settings.postgres.clone().map(pool);
        Ok(Arc::new(Self { settings: Arc::new(settings), resources, trust, dirs, http: Clients::default(), postgres }))
    }

    /// Grants that cannot work, each with its key.
    pub fn problems(settings: &LoopSettings) -> Vec<(&'static str, String)> {
        let dirs = settings.dir.iter().map(|grant| ("dir", resolve(grant).err()));
        let ca_file = ("ca-file", Trust::new(settings.ca_file.as_deref()).err());
        let postgres = (
            "postgres",
            settings.postgres.as_ref().and_then(|url| Target::parse(&url.reveal(), &Trust::default()).err()),
        );
        dirs.chain([ca_file, postgres]).filter_map(|(key, error)| Some((key, format!("{:#}", error?)))).collect()
    }

    /// Whether these come to the same, in what their paths lead to as well.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.settings == other.settings && self.trust == other.trust && self.dirs == other.dirs
    }

    pub(super) fn folders(&self) -> impl Iterator<Item = &Path> {
        self.dirs.iter().map(|grant| grant.host.as_path())
    }

    /// Logs a denied call, once.
    pub(super) fn deny(&self, clock: &IterationClock, message: String) {
        self.complain(clock, message, |message| EventKind::Denied { message });
    }

    /// Logs something that a plugin may cause in every iteration, once.
    pub(super) fn complain(&self, clock: &IterationClock, message: String, event: fn(String) -> EventKind) {
        let message = crate::text::shorten(message);
        let mut made = self.resources.complaints.lock();
        if made.len() < MAX_COMPLAINTS && made.insert(message.clone()) {
            clock.emit(event(message));
        }
    }
}

impl LoopResources {
    pub fn new(store: Option<Arc<dyn StateStore>>) -> Arc<Self> {
        Arc::new(Self { store, ..Self::default() })
    }
}

fn resolve(grant: &DirGrant) -> anyhow::Result<DirGrant> {
    let shown = grant.host.display();
    let host = grant.host.canonicalize().with_context(|| format!("cannot open the folder {shown}"))?;
    anyhow::ensure!(host.is_dir(), "{shown} is not a folder; grant the folder that holds it");
    Ok(DirGrant { host, ..grant.clone() })
}
