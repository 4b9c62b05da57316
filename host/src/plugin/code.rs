//! One version of a plugin, ready to be instantiated by any loop that uses it.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::artifact::Artifact;
use super::demand::Demand;
use super::program::{Kind, Program};
use crate::binary::Binary;
use crate::config::{LoopSettings, Size, Source};

/// Beyond this many instances, the mapping that a pool saves for each begins to matter.
const MANY_INSTANCES: u32 = 1000;

pub struct Code {
    pub digest: String,
    /// An absolute path, or a reference.
    pub origin: String,
    pub kind: Kind,
    pub metered: bool,
    pub imports: Vec<String>,
    pub exports: Vec<String>,
    initial_memory: Size,
    /// Its file, until it passes and the journal has it.
    file: Mutex<Option<Arc<Binary>>>,
    pub(super) on_demand: Program,
    /// Tried first. When it is full, or cannot hold the plugin, instances are made on demand.
    pub(super) pooled: Option<Program>,
    pub(super) fresh_turns: FreshTurns,
}

/// Once a host has had no room for all its fresh instances at once, each needs one of these permits.
pub(super) type FreshTurns = Arc<OnceLock<Arc<Semaphore>>>;

impl Code {
    pub(super) fn new(
        source: &Source,
        file: Arc<Binary>,
        on_demand: Program,
        artifact: &Artifact,
        demand: Demand,
        fresh_turns: FreshTurns,
    ) -> Self {
        let (kind, needs) = (on_demand.kind(), on_demand.needs());
        let wants_pool = kind != Kind::Handler || demand.own.fresh > 0 || demand.host.live() > MANY_INSTANCES;
        let pooled_engine = needs
            .as_ref()
            .filter(|_| wants_pool)
            .and_then(|needs| demand.options().pooled_engine(demand.pool_size(), needs).ok());
        Self {
            digest: file.digest.clone(),
            origin: match source {
                Source::File(path) => std::path::absolute(path).as_ref().unwrap_or(path).display().to_string(),
                Source::Registry(_) => source.to_string(),
            },
            file: Mutex::new(Some(file)),
            kind,
            metered: demand.metered,
            imports: on_demand.imports(),
            exports: on_demand.exports(),
            initial_memory: Size(
                needs.and_then(|needs| needs.max_initial_memory_size).unwrap_or(0).saturating_mul(64 << 10),
            ),
            pooled: pooled_engine.and_then(|engine| Program::link(&engine, artifact, kind != Kind::Module).ok()),
            on_demand,
            fresh_turns,
        }
    }

    pub fn take_file(&self) -> Option<Arc<Binary>> {
        self.file.lock().take()
    }

    pub fn imports_state(&self) -> bool {
        self.imports.iter().any(|name| name.starts_with("wasm-iterate:plugin/state@"))
    }

    /// Refuses settings under which no iteration could start.
    pub fn check(&self, settings: &LoopSettings) -> anyhow::Result<()> {
        let (needed, limit) = (self.initial_memory, settings.max_memory);
        anyhow::ensure!(
            needed <= limit,
            "it starts with {needed} of memory, more than max-memory ({limit}); raise max-memory"
        );
        Ok(())
    }
}
