//! The one way in which a host starts tasks beside its loops, and stops them.

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone)]
pub struct Background {
    runtime: Handle,
    closing: CancellationToken,
    stopped: CancellationToken,
    awaited: TaskTracker,
}

impl Background {
    pub fn new(runtime: Handle) -> Self {
        Self {
            runtime,
            closing: CancellationToken::new(),
            stopped: CancellationToken::new(),
            awaited: TaskTracker::new(),
        }
    }

    /// Runs a task that is dropped when the host stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task that the host waits for before it stops. It should hurry once [`Self::closing`] completes.
    pub fn spawn_awaited(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(self.awaited.track_future(task));
    }

    pub async fn closing(&self) {
        self.closing.cancelled().await;
    }

    /// Waits for the awaited tasks. The others stop when that is over, or when this future is dropped.
    pub async fn shut_down(&self) {
        let _stop = self.stopped.drop_guard_ref();
        self.closing.cancel();
        self.awaited.close();
        self.awaited.wait().await;
    }
}
