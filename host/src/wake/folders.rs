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
use tokio::time::Instant;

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
/// These come while a file is being written. A loop that was woken by them would find it empty, or half done.
const WRITING: ReadFlags = ReadFlags::CREATE.union(ReadFlags::MODIFY);
/// How long a file's closing is waited for. A log stays open, and a new link is never opened.
const TIME_TO_CLOSE: Duration = Duration::from_millis(100);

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
    /// When loops are to hear of a file that is being written, unless something wakes them sooner.
    wake_due: watch::Sender<Option<Instant>>,
}

impl Tree {
    /// `flags` are those of all the events that came together.
    fn hear(&self, flags: ReadFlags) {
        // A loop would only fail on a folder that has gone, so that waits for the next one.
        if !flags.difference(GONE | WRITING).is_empty() {
            self.wake();
        } else if flags.intersects(WRITING) && self.wake_due.borrow().is_none() {
            self.wake_due.send_replace(Some(Instant::now() + TIME_TO_CLOSE));
        }
    }

    fn wake(&self) {
        self.wake_due.send_replace(None);
        self.changed.send_replace(true);
    }

    async fn wake_when_due(&self) {
        let mut changes = self.wake_due.subscribe();
        loop {
            let due = *changes.borrow_and_update();
            match due {
                Some(due) if tokio::time::timeout_at(due, changes.changed()).await.is_err() => self.wake(),
                Some(_) => {}
                None => drop(changes.changed().await),
            }
        }
    }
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
            let (shared, path, served) = (self.0.clone(), path.to_owned(), tree.clone());
            self.0.background.spawn(async move {
                tokio::select! {
                    () = shared.serve(&path, &served) => {}
                    () = served.wake_when_due() => {}
                }
            });
            tree
        });
        tree.changed.subscribe()
    }
}

impl Shared {
    /// Keeps a tree's watches current for as long as any loop has subscribed.
    async fn serve(self: Arc<Self>, path: &Path, tree: &Arc<Tree>) {
        let (mut watched_root, mut is_stale, mut has_warned) = (None, true, false);
        while self.is_wanted(path, tree) {
            let root = tokio::fs::metadata(path).await.ok().map(|folder| (folder.dev(), folder.ino()));
            if is_stale || root != watched_root {
                let problem = self.watch(path, tree).await.err();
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
                    tree.wake();
                }
            }
            is_stale = tokio::time::timeout(RECHECK, tree.has_new_shape.notified()).await.is_ok();
        }
        let _one_at_a_time = self.scanning.lock().await;
        self.replace_watches(tree, BTreeSet::new());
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
            tree.hear(flags);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds at which loops are woken, by events that come 30 ms apart.
    async fn wake_ups(events: &[ReadFlags]) -> Vec<u128> {
        let (tree, start, mut times) = (Tree::default(), Instant::now(), Vec::new());
        let mut signal = tree.changed.subscribe();
        let send = async {
            for flags in events {
                tree.hear(*flags);
                tokio::time::sleep(Duration::from_millis(30)).await;
            }
            tokio::time::sleep(10 * TIME_TO_CLOSE).await;
        };
        let listen = async {
            while signal.changed().await.is_ok() {
                times.push(start.elapsed().as_millis());
            }
        };
        tokio::select! { () = send => {}, () = listen => {}, () = tree.wake_when_due() => {} }
        times
    }

    #[tokio::test(start_paused = true)]
    async fn a_file_that_is_being_written_wakes_when_it_is_closed_or_has_stayed_open() {
        let (create, modify, close) = (ReadFlags::CREATE, ReadFlags::MODIFY, ReadFlags::CLOSE_WRITE);
        assert_eq!(wake_ups(&[create, modify, close, create, modify, close]).await, [60, 150]);
        assert_eq!(wake_ups(&[modify; 6]).await, [100, 220]);
        assert_eq!(wake_ups(&[ReadFlags::MOVED_TO, create | ReadFlags::ISDIR, ReadFlags::DELETE]).await, [0, 30, 60]);
    }
}
