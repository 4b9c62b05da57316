//! A cap on the memory that the host holds for one instance's statements and results.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Error;
use crate::config::Size;

/// Bytes are taken in steps, so that small rows do not each touch the shared count.
const STEP: usize = 4096;

pub struct Allowance {
    limit: usize,
    used: AtomicUsize,
}

/// Bytes that are given back when this is dropped. The default draws on no allowance, and is never refused.
#[derive(Default)]
pub struct HeldBytes {
    allowance: Option<Arc<Allowance>>,
    bytes: usize,
}

impl Allowance {
    pub fn new(limit: Size) -> Arc<Self> {
        Arc::new(Self { limit: limit.0.try_into().unwrap_or(usize::MAX), used: AtomicUsize::new(0) })
    }

    pub fn hold(self: &Arc<Self>, bytes: usize) -> Result<HeldBytes, Error> {
        let mut held = HeldBytes { allowance: Some(self.clone()), bytes: 0 };
        held.grow_to(bytes).map(|()| held)
    }
}

impl HeldBytes {
    /// An empty one on the same allowance.
    pub fn another(&self) -> Self {
        Self { allowance: self.allowance.clone(), bytes: 0 }
    }

    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Error> {
        let Some(allowance) = self.allowance.as_ref().filter(|_| bytes > self.bytes) else { return Ok(()) };
        let more = (bytes - self.bytes).next_multiple_of(STEP);
        let fits = |used: usize| used.checked_add(more).filter(|total| *total <= allowance.limit);
        allowance.used.try_update(Relaxed, Relaxed, fits).map_err(|_| {
            Error::TooLarge(format!(
                "this instance's statements and unread results would take more than {}; wait for results before \
                 starting more, or raise max-memory",
                Size(allowance.limit as u64)
            ))
        })?;
        self.bytes += more;
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let fewer = self.bytes.saturating_sub(bytes.next_multiple_of(STEP));
        if let Some(allowance) = self.allowance.as_ref().filter(|_| fewer > 0) {
            allowance.used.fetch_sub(fewer, Relaxed);
            self.bytes -= fewer;
        }
    }
}

impl Drop for HeldBytes {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
