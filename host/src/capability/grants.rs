//! What one loop's plugin is allowed, checked once.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::{Context, bail};
use parking_lot::Mutex;

use super::http::Clients;
use super::telemetry::Metrics;
use crate::config::{DirGrant, LoopSettings};
use crate::event::EventKind;
use crate::postgres::{self, Pool, Target};
use crate::state::StateStore;
use crate::supervisor::Watch;
use crate::tls::Trust;

/// So that lanes which each hold a transaction can still run a statement beside it.
const SPARE_CONNECTIONS: u32 = 10;
/// A plugin can be denied without end, so only this many different complaints are logged.
const MAX_COMPLAINTS: usize = 100;

pub struct Grants {
    pub settings: Arc<LoopSettings>,
    pub belongings: Arc<Belongings>,
    pub trust: Trust,
    pub(super) dirs: Vec<DirGrant>,
    pub(super) http: Clients,
    pub(super) postgres: Option<Arc<Pool>>,
}

/// What a loop keeps when its code or its settings are replaced.
#[derive(Default)]
pub struct Belongings {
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
    /// `private` names the host's own folders, which no grant may reach.
    pub fn new(
        settings: LoopSettings,
        belongings: Arc<Belongings>,
        private: &[(&str, PathBuf)],
    ) -> anyhow::Result<Arc<Self>> {
        if let Some((key, problem)) = Self::problems(&settings).into_iter().next() {
            bail!("{key}: {problem}");
        }
        let trust = Trust::new(settings.ca_file.as_deref())?;
        let dirs = settings.dir.iter().map(|grant| resolve(grant, private)).collect::<Result<_, _>>()?;
        let pool_size = settings.postgres_pool_size.map_or(settings.lanes() + SPARE_CONNECTIONS, Into::into);
        let pool = |url| Pool::new(url, trust.clone(), postgres::application_name(&settings.name), pool_size);
        let postgres = settings.postgres.clone().map(pool);
        Ok(Arc::new(Self { settings: Arc::new(settings), belongings, trust, dirs, http: Clients::default(), postgres }))
    }

    /// Grants that cannot work, each with its key.
    pub fn problems(settings: &LoopSettings) -> Vec<(&'static str, String)> {
        let dirs = settings.dir.iter().map(|grant| ("dir", resolve(grant, &[]).err()));
        let ca_file = ("ca-file", Trust::new(settings.ca_file.as_deref()).err());
        let postgres = (
            "postgres",
            settings.postgres.as_ref().and_then(|url| Target::parse(&url.reveal(), &Trust::default()).err()),
        );
        dirs.chain([ca_file, postgres]).filter_map(|(key, error)| Some((key, format!("{:#}", error?)))).collect()
    }

    pub fn check_apart_from(&self, private: &[(&str, PathBuf)]) -> anyhow::Result<()> {
        let apart = self
            .dirs
            .iter()
            .filter(|grant| grant.host.exists())
            .try_for_each(|grant| resolve(grant, private).map(drop));
        apart.with_context(|| format!("the running loop {}", self.settings.name))
    }

    /// Logs a denied call, once.
    pub(super) fn deny(&self, watch: &Watch, message: String) {
        self.complain(watch, message, |message| EventKind::Denied { message });
    }

    /// Logs something that a plugin may cause in every iteration, once.
    pub(super) fn complain(&self, watch: &Watch, message: String, event: fn(String) -> EventKind) {
        let message = crate::text::shorten(message);
        let mut made = self.belongings.complaints.lock();
        if made.len() < MAX_COMPLAINTS && made.insert(message.clone()) {
            watch.emit(event(message));
        }
    }
}

impl Belongings {
    pub fn new(store: Option<Arc<dyn StateStore>>) -> Arc<Self> {
        Arc::new(Self { store, ..Self::default() })
    }
}

fn resolve(grant: &DirGrant, private: &[(&str, PathBuf)]) -> anyhow::Result<DirGrant> {
    let shown = grant.host.display();
    let host = grant.host.canonicalize().with_context(|| format!("cannot open the folder {shown}"))?;
    anyhow::ensure!(host.is_dir(), "{shown} is not a folder; grant the folder that holds it");
    for (setting, folder) in private {
        let folder = real_path(folder);
        if folder.starts_with(&host) || host.starts_with(&folder) {
            bail!(
                "dir: {shown} overlaps {setting} ({}), which no plugin may reach; grant a narrower folder, or set \
                 {setting} elsewhere",
                folder.display()
            );
        }
    }
    Ok(DirGrant { host, ..grant.clone() })
}

/// Resolves links as far as the path exists.
fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real
}
