//! Changes in folders, from the host's one inotify instance, since a user may have only a few.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{Notify, OnceCell, watch};

use super::Signal;
use crate::background::Background;
use crate::event::{Emitter, EventKind};

/// No event says that a link or a parent now leads elsewhere, so that is looked for this often.
const RECHECK: Duration = Duration::from_secs(2);
/// Of a folder and those below it, the nearest are watched.
const MAX_WATCHES: usize = 4096;
/// Reading is no change, or a loop would wake itself.
const CHANGES: WatchFlags = WatchFlags::ALL_EVENTS
    .difference(WatchFlags::ACCESS.union(WatchFlags::OPEN).union(WatchFlags::CLOSE_NOWRITE))
    .union(WatchFlags::ONLYDIR);
const GONE: ReadFlags = ReadFlags::DELETE_SELF.union(ReadFlags::MOVE_SELF).union(ReadFlags::IGNORED);

pub struct FolderWatcher(Arc<Shared>);

struct Shared {
    inotify: OnceCell<Arc<OwnedFd>>,
    trees: Mutex<HashMap<PathBuf, Arc<Tree>>>,
    /// One is made at a time, so that none removes a watch that another is about to count on.
    scanning: tokio::sync::Mutex<()>,
    background: Background,
    events: Emitter,
}

/// A folder that a loop names, with those below it.
#[derive(Default)]
struct Tree {
    changed: watch::Sender<bool>,
    watches: Mutex<BTreeSet<i32>>,
    has_new_shape: Notify,
}

impl FolderWatcher {
    pub fn new(background: Background, events: Emitter) -> Self {
        let (inotify, trees, scanning) = Default::default();
        Self(Arc::new(Shared { inotify, trees, scanning, background, events }))
    }

    pub fn subscribe(&self, path: &Path) -> Signal {
        let mut trees = self.0.trees.lock();
        let tree = trees.entry(path.to_owned()).or_insert_with(|| {
            let tree = Arc::<Tree>::default();
            self.0.background.spawn(self.0.clone().serve(path.to_owned(), tree.clone()));
            tree
        });
        tree.changed.subscribe()
    }
}

impl Shared {
    /// Keeps a tree's watches current for as long as any loop has subscribed.
    async fn serve(self: Arc<Self>, path: PathBuf, tree: Arc<Tree>) {
        let (mut watched_root, mut is_stale, mut has_warned) = (None, true, false);
        while self.is_wanted(&path, &tree) {
            let root = tokio::fs::metadata(&path).await.ok().map(|folder| (folder.dev(), folder.ino()));
            if is_stale || root != watched_root {
                let problem = self.watch(&path, &tree).await.err();
                // One that could not be watched at all is tried again at the next look.
                watched_root = root.filter(|_| !tree.watches.lock().is_empty());
                if let Some(problem) = problem.as_ref().filter(|_| !has_warned) {
                    self.events.emit(EventKind::warning(format!(
                        "wake-on cannot watch all of {}, so loops may wait their wait-time: {problem}",
                        path.display()
                    )));
                }
                has_warned = problem.is_some();
                if watched_root.is_some() {
                    // Work may have come before this.
                    tree.changed.send_replace(true);
                }
            }
            is_stale = tokio::time::timeout(RECHECK, tree.has_new_shape.notified()).await.is_ok();
        }
        let _one_at_a_time = self.scanning.lock().await;
        self.replace_watches(&tree, BTreeSet::new());
    }

    /// A tree that nobody has subscribed to is forgotten.
    fn is_wanted(&self, path: &Path, tree: &Tree) -> bool {
        let mut trees = self.trees.lock();
        if tree.changed.is_closed() {
            trees.remove(path);
            return false;
        }
        true
    }

    async fn watch(self: &Arc<Self>, path: &Path, tree: &Arc<Tree>) -> io::Result<()> {
        let inotify = self.inotify.get_or_try_init(async || self.start_reading()).await?.clone();
        let _one_at_a_time = self.scanning.lock().await;
        let (path, scanned) = (path.to_owned(), tree.clone());
        let (watches, outcome) = tokio::task::spawn_blocking(move || scan(&inotify, path, &scanned)).await?;
        self.replace_watches(tree, watches);
        outcome
    }

    fn replace_watches(&self, tree: &Tree, watches: BTreeSet<i32>) {
        let before = std::mem::replace(&mut *tree.watches.lock(), watches);
        let (trees, Some(inotify)) = (self.trees.lock(), self.inotify.get()) else { return };
        for unused in before.into_iter().filter(|id| !trees.values().any(|tree| tree.watches.lock().contains(id))) {
            let _its_folder_is_gone = inotify::remove_watch(inotify, unused);
        }
    }

    fn start_reading(self: &Arc<Self>) -> io::Result<Arc<OwnedFd>> {
        let inotify = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
        // SAFETY: the `AsyncFd` shares ownership of the descriptor, which therefore stays open and the same.
        let readable = unsafe { AsyncFd::register_with_interest(inotify.clone(), Interest::READABLE) }?;
        let this = self.clone();
        self.background.spawn(async move {
            while let Ok(events) = readable.async_io(Interest::READABLE, |inotify| read(inotify)).await {
                this.dispatch(&events);
            }
        });
        Ok(inotify)
    }

    fn dispatch(&self, events: &HashMap<i32, ReadFlags>) {
        let is_overflow = events.values().any(|flags| flags.contains(ReadFlags::QUEUE_OVERFLOW));
        for tree in self.trees.lock().values() {
            let watches = tree.watches.lock();
            let own = events.iter().filter(|(id, _)| watches.contains(id));
            let flags = own.fold(ReadFlags::empty(), |all, (_, flags)| all | *flags);
            if is_overflow || flags.intersects(ReadFlags::ISDIR | GONE) {
                tree.has_new_shape.notify_one();
            }
            // A loop would only fail on a folder that has gone, so that waits for the next one.
            if !flags.difference(GONE).is_empty() {
                tree.changed.send_replace(true);
            }
        }
    }
}

/// What one read brings, merged for each watch.
fn read(inotify: &OwnedFd) -> io::Result<HashMap<i32, ReadFlags>> {
    let mut buffer = [MaybeUninit::uninit(); 16 << 10];
    let (mut reader, mut events) = (inotify::Reader::new(inotify, &mut buffer), HashMap::new());
    loop {
        let event = reader.next()?;
        *events.entry(event.wd()).or_insert(ReadFlags::empty()) |= event.events();
        if reader.is_buffer_empty() {
            return Ok(events);
        }
    }
}

/// Watches a folder and those below it, and gives those watches with the first trouble. It follows no link below.
fn scan(inotify: &OwnedFd, root: PathBuf, tree: &Tree) -> (BTreeSet<i32>, io::Result<()>) {
    let (mut watches, mut folders) = (BTreeSet::new(), std::collections::VecDeque::from([root]));
    let mut outcome = Ok(());
    while let Some(folder) = folders.pop_front() {
        if watches.len() == MAX_WATCHES {
            return (watches, Err(io::Error::other(format!("it has more than {MAX_WATCHES} folders"))));
        }
        match inotify::add_watch(inotify, &folder, CHANGES) {
            Ok(id) => {
                watches.insert(id);
                // A folder that appears in this one while the rest is scanned must cause another scan.
                tree.watches.lock().insert(id);
            }
            Err(rustix::io::Errno::NOENT) if !watches.is_empty() => {}
            // The user's watches are used up.
            Err(error @ rustix::io::Errno::NOSPC) => return (watches, Err(error.into())),
            Err(error) => outcome = outcome.and(Err(error.into())),
        }
        let entries = folder.read_dir().into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
    (watches, outcome)
}
