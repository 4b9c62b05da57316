//! How many instances a plugin, and the whole host, may have at once.

use super::engine::EngineOptions;
use crate::config::{Instance, LoopSettings};

/// What the loops that share a plugin ask of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub metered: bool,
    pub unoptimised: bool,
    pub own: LaneCounts,
    pub host: HostLanes,
}

/// Those of all the host's loops, whatever their plugins.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostLanes {
    pub all: LaneCounts,
    /// Where there is no room for all, how many lanes with fresh instances may be in an iteration. The rest wait.
    pub fresh_at_once: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LaneCounts {
    /// They keep an instance between iterations.
    pub kept: u32,
    pub fresh: u32,
}

impl Demand {
    /// Its share of the instances that can be live.
    pub(super) fn pool_size(&self) -> u32 {
        let LaneCounts { kept, fresh } = self.own;
        let share =
            |at_once| (u64::from(fresh) * u64::from(at_once)).div_ceil(self.host.all.fresh.max(1).into()) as u32;
        kept.saturating_add(self.host.fresh_at_once.map_or(fresh, share))
    }

    pub(super) fn options(&self) -> EngineOptions {
        EngineOptions { unoptimised: self.unoptimised, ..EngineOptions::new(self.metered, self.host.live()) }
    }
}

impl HostLanes {
    pub fn of<'a>(loops: impl IntoIterator<Item = &'a LoopSettings>) -> Self {
        let mut all = LaneCounts::default();
        loops.into_iter().for_each(|settings| all.add(settings));
        Self { all, fresh_at_once: None }
    }

    /// The most instances that there can be.
    pub fn live(&self) -> u32 {
        self.all.kept.saturating_add(self.fresh_at_once.unwrap_or(self.all.fresh))
    }
}

impl LaneCounts {
    pub fn add(&mut self, settings: &LoopSettings) {
        let count = if settings.instance == Instance::Fresh { &mut self.fresh } else { &mut self.kept };
        *count = count.saturating_add(settings.lanes());
    }
}
