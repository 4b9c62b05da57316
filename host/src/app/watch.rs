//! Notices changed files and moved tags. It polls, because file events miss renames and symlink swaps.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::task::JoinHandle;

use crate::binary::Binary;
use crate::clock::Moment;
use crate::config::{HostSettings, LoopConfig, Source};
use crate::plugin::oci;

const POLL: Duration = Duration::from_millis(200);

pub struct Watcher {
    enabled: bool,
    registry_interval: Duration,
    file: Option<PathBuf>,
    watched: HashMap<Source, Watched>,
    /// Changes that were part of a rejected reload, and so belong to the next one too.
    postponed: HashSet<Source>,
    /// A look at the files that has not come back. There is one at a time, so a stalled mount strands one thread.
    stamping: Option<JoinHandle<HashMap<Source, String>>>,
}

struct Watched {
    /// As it was when it was last loaded.
    loaded: String,
    /// As it was at the last poll.
    seen: String,
    next_poll: Moment,
}

impl Watcher {
    /// Make it before the plugins are read, so that no change falls between.
    pub async fn new(host: &HostSettings, file: Option<PathBuf>, loops: &[LoopConfig]) -> Self {
        let mut watcher = Self {
            enabled: host.watch,
            registry_interval: host.registry_poll_interval,
            file,
            watched: HashMap::new(),
            postponed: HashSet::new(),
            stamping: None,
        };
        watcher.follow(loops.iter().map(|one| one.source.clone()).collect()).await;
        watcher
    }

    /// Watches these plugins from now on.
    pub async fn follow(&mut self, mut sources: HashSet<Source>) {
        if !self.enabled {
            return;
        }
        sources.extend(self.file.clone().map(Source::File));
        sources.retain(|source| !matches!(source, Source::Registry(reference) if reference.digest().is_some()));
        self.watched.retain(|source, _| sources.contains(source));
        sources.retain(|source| !self.watched.contains_key(source));
        self.stamping = None;
        let mut stamps = stamp_all(sources.iter()).await.unwrap_or_default();
        for source in sources {
            let seen = stamps.remove(&source).unwrap_or_default();
            let next_poll = Moment::now() + self.registry_interval;
            self.watched.insert(source, Watched { loaded: seen.clone(), seen, next_poll });
        }
    }

    /// Keeps changes that could not be applied. A tag is tried again at its next poll, as its registry may have failed.
    pub fn postpone(&mut self, sources: &HashSet<Source>) {
        self.postponed.clone_from(sources);
        for (source, watched) in &mut self.watched {
            if matches!(source, Source::Registry(_)) && sources.contains(source) {
                (watched.loaded, watched.seen) = Default::default();
            }
        }
    }

    /// Waits for sources that have changed. Dropping the future loses nothing.
    pub async fn changes(&mut self) -> HashSet<Source> {
        if !self.enabled {
            std::future::pending().await
        }
        loop {
            tokio::time::sleep(POLL).await;
            let stamps = self.stamping.get_or_insert_with(|| stamp_all(self.watched.keys())).await;
            self.stamping = None;
            let (mut stamps, mut changed) = (stamps.unwrap_or_default(), HashSet::new());
            for (source, watched) in &mut self.watched {
                let settled = match source {
                    // A file that is still being copied looks different at each poll.
                    Source::File(_) => {
                        let before = std::mem::replace(&mut watched.seen, stamps.remove(source).unwrap_or_default());
                        before == watched.seen
                    }
                    Source::Registry(reference) if Moment::now() >= watched.next_poll => {
                        watched.next_poll = Moment::now() + self.registry_interval;
                        // A registry that is down is no reason to touch a running loop.
                        if let Ok(Ok(digest)) =
                            tokio::time::timeout(Duration::from_secs(5), oci::resolve(reference)).await
                        {
                            watched.seen = digest;
                        }
                        true
                    }
                    Source::Registry(_) => true,
                };
                if settled && watched.seen != watched.loaded {
                    changed.insert(source.clone());
                }
            }
            for (_, watched) in self.watched.iter_mut().filter(|(source, _)| changed.contains(source)) {
                watched.loaded.clone_from(&watched.seen);
            }
            if !changed.is_empty() {
                return changed.into_iter().chain(self.postponed.drain()).collect();
            }
        }
    }
}

/// Looks at the files among `sources`, on a thread that may wait.
fn stamp_all<'a>(sources: impl Iterator<Item = &'a Source>) -> JoinHandle<HashMap<Source, String>> {
    let sources: Vec<_> = sources.cloned().collect();
    let stamped = |source| match &source {
        Source::File(path) => Some((source.clone(), stamp(path))),
        Source::Registry(_) => None,
    };
    tokio::task::spawn_blocking(move || sources.into_iter().filter_map(stamped).collect())
}

/// Differs whenever the file or its signature has been written or replaced, even with its old size and date.
fn stamp(path: &Path) -> String {
    let describe = |path: &Path| {
        path.metadata().ok().map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
    };
    format!("{:?}", [describe(path), describe(&Binary::signature_path(path))])
}
