//! One version of a plugin, ready to be instantiated by any loop that uses it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::artifact::Artifact;
use super::engine::Flavour;
use super::program::{Kind, Program};
use crate::binary::Binary;
use crate::config::{Instance, LoopSettings, Size, Source};

/// Beyond this many instances, the mapping that a pool saves for each begins to matter.
const CROWD: u32 = 1000;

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
    pub(super) file: Mutex<Option<Arc<Binary>>>,
    pub(super) on_demand: Program,
    /// Tried first. When it is full, or cannot hold the plugin, instances are made on demand.
    pub(super) pooled: Option<Program>,
}

/// What the loops that share a plugin ask of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub metered: bool,
    pub unoptimised: bool,
    pub lanes: u32,
    pub any_fresh: bool,
    /// Lanes of all the host's loops, whatever their plugins.
    pub host_lanes: u32,
}

impl Demand {
    pub fn add(&mut self, settings: &LoopSettings) {
        self.lanes = self.lanes.saturating_add(settings.lanes());
        self.any_fresh |= settings.instance == Instance::Fresh;
    }

    pub(super) fn flavour(&self) -> Flavour {
        Flavour { unoptimised: self.unoptimised, ..Flavour::new(self.metered, self.host_lanes) }
    }
}

impl Code {
    pub(super) fn new(
        source: &Source,
        file: Arc<Binary>,
        on_demand: Program,
        artifact: &Artifact,
        demand: Demand,
    ) -> Self {
        let (kind, needs) = (on_demand.kind(), on_demand.needs());
        let wants_pool = kind != Kind::Handler || demand.any_fresh || demand.host_lanes > CROWD;
        let pooled_engine = needs
            .as_ref()
            .filter(|_| wants_pool)
            .and_then(|needs| demand.flavour().pooled_engine(demand.lanes, needs).ok());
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
        }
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
