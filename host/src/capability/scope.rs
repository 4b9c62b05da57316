//! Tasks that must not outlive their iteration.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Scope {
    ending: CancellationToken,
    tasks: TaskTracker,
}

impl Scope {
    /// Runs `work` until it is done or the iteration ends.
    pub fn bound<F: Future>(&self, work: F) -> impl Future<Output = Option<F::Output>> + use<F> {
        let ending = self.ending.clone();
        self.tasks.track_future(async move {
            tokio::select! {
                biased;
                () = ending.cancelled() => None,
                output = work => Some(output),
            }
        })
    }

    /// Spawns a task that watches for [`Self::ending`] itself, because it has something to clean up.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    pub async fn ending(&self) {
        self.ending.cancelled().await;
    }

    /// Stops the tasks, and waits until they are gone.
    pub async fn end(self) {
        self.ending.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
