//! The work of a loop, as the supervisor sees it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::iteration::Iteration;
use crate::binary::Binary;
use crate::config::LoopSettings;
use crate::event::Emitter;
use crate::lifecycle::Version;
use crate::outcome::Outcome;
use crate::policy::blame::Evidence;

/// The watchdog of a handler that can touch it, unless a setting says otherwise.
pub const DEFAULT_WATCHDOG: Duration = Duration::from_mins(1);

/// One version of a loop's code and settings. A reload makes another.
pub trait Handler: Send + Sync + Sized + 'static {
    /// What a lane keeps between iterations of this version.
    type Kept: Default + Send;

    fn settings(&self) -> &Arc<LoopSettings>;

    fn digest(&self) -> Option<&str> {
        None
    }

    /// The file that its code came from, which it then no longer holds.
    fn take_file(&self) -> Option<Arc<Binary>> {
        None
    }

    fn default_watchdog(&self) -> Duration {
        DEFAULT_WATCHDOG
    }

    /// These settings with the other's code, if it can run under them.
    fn with_code_of(&self, _other: &Self) -> Option<Self> {
        None
    }

    /// Gets ready for an iteration, before its deadlines start. Whatever of that has to wait is in the future, which
    /// is dropped if a stop is requested meanwhile.
    fn prepare<'a>(&'a self, _kept: &'a mut Self::Kept, _events: &'a Emitter) -> Option<BoxFuture<'a, ()>> {
        None
    }

    /// Does one unit of work. The future is dropped when a deadline passes.
    fn iterate(&self, kept: &mut Self::Kept, iteration: &Iteration) -> impl Future<Output = Outcome> + Send;

    /// Commits or cleans up, and adds what it finds to the evidence. Whatever of that has to wait is in the future,
    /// which is never cancelled.
    fn end_iteration<'a>(
        &'a self,
        _kept: &'a mut Self::Kept,
        _: &'a Iteration,
        _: &'a mut Evidence,
    ) -> Option<BoxFuture<'a, ()>> {
        None
    }
}

impl<H: Handler> Version for Arc<H> {
    #[inline]
    fn settings(&self) -> &Arc<LoopSettings> {
        H::settings(self)
    }

    fn digest(&self) -> Option<&str> {
        H::digest(self)
    }

    fn watchdog(&self) -> Duration {
        H::settings(self).watchdog.unwrap_or(self.default_watchdog())
    }

    fn with_code_of(&self, other: &Self) -> Option<Self> {
        H::with_code_of(self, other).map(Arc::new)
    }
}
