//! Lanes, deadlines and stopping. It drives a [`Handler`] and knows nothing of WebAssembly.

mod control;
mod driver;
mod enforce;
mod handle;
mod iteration;
mod lane;
mod native;
mod record;
pub mod status;
mod subscription;
mod turn;

pub use driver::Surroundings;
pub use handle::{Ending, Loop, Running};
pub use iteration::{Iteration, Watch};
pub use native::Native;
pub use record::BUCKETS;
pub use subscription::Events;

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::outcome::{Failure, Outcome};

/// The watchdog of a handler that can touch it, unless a setting says otherwise.
pub const DEFAULT_WATCHDOG: Duration = Duration::from_mins(1);

/// The work of a loop.
pub trait Handler: Send + Sync + 'static {
    /// What each lane keeps between iterations.
    type Lane: Default + Send;

    /// Gets ready for an iteration, and says which watchdog applies if no setting does.
    fn prepare(&self, _lane: &mut Self::Lane) -> Duration {
        DEFAULT_WATCHDOG
    }

    /// Does one unit of work. The future is dropped when a deadline passes.
    fn iterate(&self, lane: &mut Self::Lane, iteration: &Iteration) -> impl Future<Output = Outcome> + Send;

    /// Commits or cleans up after an iteration, which may change its outcome. Whatever of that has to
    /// wait is in the future, which is never cancelled.
    fn settle<'a>(&'a self, _lane: &'a mut Self::Lane, _outcome: &'a mut Outcome) -> Option<BoxFuture<'a, ()>> {
        None
    }

    /// Hears of a failure once it is logged. True wipes the lane's failures, because the code that
    /// failed has been replaced.
    fn pardon(&self, _lane: &mut Self::Lane, _iteration: &Iteration, _failure: &Failure, _would_give_up: bool) -> bool {
        false
    }

    /// Identifies the code that is running.
    fn digest(&self) -> Option<String> {
        None
    }
}
