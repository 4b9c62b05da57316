//! How Wasmtime is set up.

use std::num::NonZeroUsize;

use rustix::process::{Resource, getrlimit};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig, ResourcesRequired, Strategy, WasmBacktraceDetails};

use crate::capability::MAX_TABLE_ELEMENTS;

pub const STACK_BYTES: usize = 1 << 20;
const BACKTRACE_FRAMES: Option<NonZeroUsize> = NonZeroUsize::new(48);
/// The address space that one memory takes when it needs no bounds checks.
const FULL_RESERVATION: u64 = (4 << 30) + (64 << 20);
/// Half of what a 47-bit process has.
const ADDRESS_SPACE: u64 = 1 << 46;

/// What makes compiled code differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct EngineOptions {
    pub metered: bool,
    /// Made by Winch, in one quick pass.
    pub unoptimised: bool,
    /// Bounds checks in place of guard regions. They halve the speed of some code,
    /// so only want of address space calls for them.
    pub compact: bool,
}

impl EngineOptions {
    pub fn new(metered: bool, instances: u32) -> Self {
        let available = getrlimit(Resource::As).current.map_or(ADDRESS_SPACE, |limit| (limit / 2).min(ADDRESS_SPACE));
        Self { metered, unoptimised: false, compact: u64::from(instances.max(1)) * FULL_RESERVATION > available }
    }

    pub fn engine(self) -> wasmtime::Result<Engine> {
        ticking(&self.config())
    }

    /// An engine with room set aside for `instances` instances, which makes each far cheaper to create.
    pub fn pooled_engine(self, instances: u32, needs: &ResourcesRequired) -> wasmtime::Result<Engine> {
        wasmtime::ensure!(!self.compact, "a pool would reserve too much address space");
        // Without a scan for dirty pages, every page kept resident is rewritten between instances.
        let resident = if PoolingAllocationConfig::is_pagemap_scan_available() { 4 << 20 } else { 64 << 10 };
        let mut pool = PoolingAllocationConfig::new();
        pool.total_component_instances(instances)
            .total_core_instances(u32::MAX)
            .total_stacks(instances)
            .total_memories(instances.saturating_mul(needs.num_memories.max(1)))
            .total_gc_heaps(0)
            .total_tables(instances.saturating_mul(needs.num_tables.max(1)))
            .max_memories_per_module(needs.num_memories.max(1))
            .max_tables_per_module(needs.num_tables.max(1))
            .table_elements(MAX_TABLE_ELEMENTS)
            .max_core_instance_size(64 << 20)
            .max_component_instance_size(256 << 20)
            .linear_memory_keep_resident(resident)
            .table_keep_resident(resident)
            .pagemap_scan(Enabled::Auto);
        ticking(self.config().allocation_strategy(pool))
    }

    fn config(self) -> Config {
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .consume_fuel(self.metered)
            .max_wasm_stack(STACK_BYTES)
            .wasm_backtrace_max_frames(BACKTRACE_FRAMES)
            .wasm_backtrace_details(WasmBacktraceDetails::Disable);
        if self.unoptimised {
            config.strategy(Strategy::Winch);
        }
        if self.compact {
            config.memory_reservation(0).memory_guard_size(64 << 10).memory_reservation_for_growth(16 << 20);
        }
        config
    }
}

fn ticking(config: &Config) -> wasmtime::Result<Engine> {
    let engine = Engine::new(config)?;
    super::ticker::register(&engine)?;
    Ok(engine)
}
