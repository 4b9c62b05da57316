//! `wake-on`: hears of new work from outside, and tells loops.
//!
//! Each source is a `watch` channel, so that any number of events that a loop has yet to hear of are one.

mod channels;
mod folders;

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::channels::Databases;
use self::folders::FolderWatcher;
use crate::background::Background;
use crate::capability::Grants;
use crate::config::WakeSource;
use crate::error::Error;
use crate::event::Emitter;

/// How long a loop's start waits for its sources. One that is later wakes it as it comes up.
const START_TIMEOUT: Duration = Duration::from_secs(1);

/// All that a host listens to. Loops that name the same source share it.
pub struct WakeSources {
    databases: Databases,
    folders: FolderWatcher,
    background: Background,
}

/// A source is listened to for as long as anything has one of these. It holds whether listening has begun.
type Signal = watch::Receiver<bool>;

impl WakeSources {
    pub fn new(background: Background, events: Emitter) -> Self {
        Self {
            databases: Databases::new(background.clone(), events.clone()),
            folders: FolderWatcher::new(background.clone(), events),
            background,
        }
    }

    fn subscribe(&self, Grants { settings, trust, .. }: &Grants) -> Vec<Signal> {
        let subscribe = |source: &WakeSource| match source {
            WakeSource::Postgres(channel) => {
                Some(self.databases.subscribe(settings.postgres.as_ref()?, trust, channel))
            }
            WakeSource::Dir(path) => Some(self.folders.subscribe(path)),
        };
        settings.wake_on.iter().filter_map(subscribe).collect()
    }

    /// Starts to listen for loops that are about to start, so that they need no second iteration to be sure of having
    /// missed nothing. Keep the result until they have subscribed.
    pub async fn prepare(&self, loops: impl Iterator<Item = &Grants>) -> Vec<Signal> {
        let mut all: Vec<_> = loops.flat_map(|grants| self.subscribe(grants)).collect();
        let begun = all.iter_mut().map(async |signal| signal.wait_for(|has_begun| *has_begun).await.is_ok());
        let _too_slow = tokio::time::timeout(START_TIMEOUT, join_all(begun)).await;
        all
    }

    /// Calls `wake` after each event of a loop's sources, until the guard is dropped.
    pub fn forward(&self, grants: &Grants, wake: impl Fn() + Send + 'static) -> Option<DropGuard> {
        let mut signals = self.subscribe(grants);
        signals.first()?;
        let stop = CancellationToken::new();
        let forward = stop.clone().run_until_cancelled_owned(async move {
            while select_all(signals.iter_mut().map(|signal| Box::pin(signal.changed()))).await.0.is_ok() {
                signals.iter_mut().for_each(Signal::mark_unchanged);
                wake();
            }
        });
        self.background.spawn(async { forward.await.unwrap_or_default() });
        Some(stop.drop_guard())
    }
}

/// Refuses a folder that is not there, which is most likely misspelled. It may wait for files.
pub fn check(sources: &[WakeSource]) -> Result<(), Error> {
    for source in sources {
        if let WakeSource::Dir(path) = source
            && !path.is_dir()
        {
            return Err(Error::setting("wake-on", format!("there is no folder {}; make it first", path.display())));
        }
    }
    Ok(())
}
