//! The one way in which a host starts tasks beside its loops, and stops them.

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone)]
pub struct Background {
    runtime: Handle,
    closing: CancellationToken,
    stopped: CancellationToken,
    errands: TaskTracker,
}

impl Background {
    pub fn new(runtime: Handle) -> Self {
        Self {
            runtime,
            closing: CancellationToken::new(),
            stopped: CancellationToken::new(),
            errands: TaskTracker::new(),
        }
    }

    /// Runs a task that is dropped when the host stops.
    pub fn service(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Runs a task that the host waits for before it stops. It should hurry once [`Self::closing`] completes.
    pub fn errand(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.service(self.errands.track_future(task));
    }

    pub async fn closing(&self) {
        self.closing.cancelled().await;
    }

    /// Waits for the errands. Services stop when that is over, or when this future is dropped.
    pub async fn shut_down(&self) {
        let _stop = self.stopped.drop_guard_ref();
        self.closing.cancel();
        self.errands.close();
        self.errands.wait().await;
    }
}
