//! Caps on an instance's memories, tables and handles.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::config::Size;

/// Open files, sockets, streams, requests and queries of one instance.
pub const MAX_HANDLES: usize = 4096;
/// Elements in all of an instance's tables together.
pub const MAX_TABLE_ELEMENTS: usize = 200_000;
/// Data passed to the host in one call.
pub const MAX_HOST_CALL_BYTES: usize = 32 << 20;
/// Core instances, memories and tables in one component. A Python plugin has about 14 instances.
const MAX_PARTS: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum LimitExceeded {
    #[error("stopped on asking for {wanted} of memory, more than max-memory ({limit})")]
    Memory { wanted: Size, limit: Size },
    #[error("stopped on growing its tables past {MAX_TABLE_ELEMENTS} elements, the host's fixed cap")]
    Tables,
}

/// What a loop's instances use, for metrics.
#[derive(Default)]
pub struct InstanceUsage {
    /// Linear memory of those that are live.
    pub memory_bytes: AtomicU64,
    pub fuel: AtomicU64,
}

pub struct Limits {
    usage: Arc<InstanceUsage>,
    max_memory: Size,
    memory: u64,
    table_elements: usize,
}

impl Limits {
    pub(super) fn new(max_memory: Size, usage: Arc<InstanceUsage>) -> Self {
        Self { usage, max_memory, memory: 0, table_elements: 0 }
    }
}

/// Going past a cap traps. Merely refusing would leave the guest to abort with no word of the cause.
impl wasmtime::ResourceLimiter for Limits {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        let growth = desired.saturating_sub(current) as u64;
        let wanted = Size(self.memory.saturating_add(growth));
        if wanted > self.max_memory {
            return Err(LimitExceeded::Memory { wanted, limit: self.max_memory }.into());
        }
        let allowed = maximum.is_none_or(|maximum| desired <= maximum);
        if allowed {
            self.memory = wanted.0;
            self.usage.memory_bytes.fetch_add(growth, Relaxed);
        }
        Ok(allowed)
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        let wanted = self.table_elements.saturating_add(desired.saturating_sub(current));
        if wanted > MAX_TABLE_ELEMENTS {
            return Err(LimitExceeded::Tables.into());
        }
        let allowed = maximum.is_none_or(|maximum| desired <= maximum);
        if allowed {
            self.table_elements = wanted;
        }
        Ok(allowed)
    }

    fn instances(&self) -> usize {
        MAX_PARTS
    }

    fn tables(&self) -> usize {
        MAX_PARTS
    }

    fn memories(&self) -> usize {
        MAX_PARTS
    }
}

impl Drop for Limits {
    fn drop(&mut self) {
        self.usage.memory_bytes.fetch_sub(self.memory, Relaxed);
    }
}
