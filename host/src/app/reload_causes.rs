//! What sets off a reload, and which loops it is for.

use std::collections::HashSet;

use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, oneshot};

use super::watch::Watcher;
use crate::admin::ReloadRequest;
use crate::config::Source;

/// Where reloads come from.
pub struct ReloadSources {
    pub hangups: Signal,
    pub requests: mpsc::Receiver<ReloadRequest>,
    pub watcher: Watcher,
}

/// What has been asked for since the last reload ended.
#[derive(Default)]
pub struct Causes {
    /// An operator asked for every loop, or for these. That gives rolled-back code another chance.
    pub asked_for_all: bool,
    asked_for: HashSet<String>,
    /// Plugins, or the TOML file, that have changed.
    pub changed: HashSet<Source>,
    pub by_signal: bool,
    pub replies: Vec<oneshot::Sender<Result<String, String>>>,
}

impl ReloadSources {
    /// Waits for a cause. Dropping the future loses nothing.
    pub async fn add_next(&mut self, causes: &mut Causes) {
        tokio::select! {
            Some(()) = self.hangups.recv() => {
                causes.asked_for_all = true;
                causes.by_signal = true;
            }
            Some(request) = self.requests.recv() => {
                causes.asked_for_all |= request.loop_name.is_none();
                causes.asked_for.extend(request.loop_name);
                causes.replies.push(request.reply);
            }
            changed = self.watcher.changes() => causes.changed.extend(changed),
        }
    }
}

impl Causes {
    pub fn is_asked_for(&self, name: &str) -> bool {
        self.asked_for_all || self.asked_for.contains(name)
    }

    /// Whether an edit of this loop in the file is applied.
    pub fn covers(&self, name: &str) -> bool {
        self.is_asked_for(name) || !self.changed.is_empty()
    }
}
