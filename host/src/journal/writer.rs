//! Gathers what loops want remembered, and writes it in the background. No task runs while there is nothing to write.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::database::Row;
use super::entry::HistoryEntry;
use super::store::Store;
use crate::background::Background;
use crate::binary::Binary;
use crate::clock::Moment;
use crate::config::{HostSettings, LoopSettings};
use crate::event::{Emitter, EventKind};
use crate::lifecycle::{RecalledBook, SavedLoopState};
use crate::policy::catch_up::RunBook;

/// The least time between two writes that nobody waits for, and the most after writes have failed.
const SPACING: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_mins(1);
/// How long a start waits to read it, and how long it may delay an exit.
const RECALL_TIMEOUT: Duration = Duration::from_secs(3);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// History that is kept in memory while the journal cannot be written.
const MAX_WAITING_HISTORY: usize = 50_000;
const ROWS_IN_A_WRITE: usize = 2000;
const TRIM_PERIOD: Duration = Duration::from_mins(1);
const SWEEP_PERIOD: Duration = Duration::from_hours(1);

pub struct Journal {
    this: Weak<Self>,
    store: Store,
    is_kept_for_all: bool,
    /// Other hosts write to it.
    is_shared: bool,
    events: Emitter,
    background: Background,
    state: Mutex<WriterState>,
    someone_waits: Notify,
}

/// A row whose body is made only when it is written, since most of a failing loop's are replaced before then.
pub struct Draft {
    pub row: Row,
    pub body: Box<dyn Fn() -> String + Send + Sync>,
    /// For history: rows of its loop from before this are to go.
    pub oldest_kept: Option<i64>,
}

#[derive(Default)]
struct WriterState {
    batch: Batch,
    waiters: Vec<oneshot::Sender<bool>>,
    is_writing: bool,
    is_off: bool,
    has_warned: bool,
    trimmed: HashMap<String, Moment>,
    swept: Option<Moment>,
    /// Each is given out once.
    books_read_ahead: HashMap<String, RunBook>,
}

#[derive(Default)]
struct Batch {
    /// By loop, kind and id.
    drafts: BTreeMap<(String, &'static str, String), Draft>,
    /// How many of those are history.
    history: usize,
    plugins: HashMap<String, Arc<Binary>>,
}

impl Journal {
    pub fn new(host: &HostSettings, events: Emitter, background: Background) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            store: Store::new(host, true),
            is_kept_for_all: host.data_dir.is_some() || host.state_store.is_some(),
            is_shared: host.has_shared_store(),
            events,
            background,
            state: Mutex::default(),
            someone_waits: Notify::new(),
        })
    }

    /// The reader of a TOML file always sets `data-dir`.
    pub fn is_kept_for(&self, settings: &LoopSettings) -> bool {
        self.is_kept_for_all || settings.schedule.is_some() || settings.rate.is_some()
    }

    /// For the rest of the process's life.
    pub fn turn_off(&self, why: &str) {
        if !std::mem::replace(&mut self.state.lock().is_off, true) {
            self.warn(why);
        }
    }

    /// For a command that must change nothing.
    pub fn leave_alone(&self) {
        self.state.lock().is_off = true;
    }

    /// What is remembered of one loop, or of all.
    pub async fn recall(&self, loop_name: Option<&str>) -> HashMap<String, SavedLoopState> {
        self.read(self.store.memories(loop_name)).await.unwrap_or_default()
    }

    /// For loops that are about to start. If thousands each read their own, the last would time out, and start
    /// without.
    pub async fn read_books_ahead(&self, loop_names: Vec<String>) {
        if !self.is_shared && loop_names.len() > 1 {
            let mut books = self.read(self.store.books(None)).await.unwrap_or_default();
            let wanted = loop_names.iter().filter_map(|name| books.remove_entry(name));
            self.state.lock().books_read_ahead = wanted.collect();
        }
    }

    /// A loop's latest runs and failures, newest first.
    pub async fn history(&self, loop_name: &str, limit: usize) -> anyhow::Result<Vec<HistoryEntry>> {
        anyhow::ensure!(!self.state.lock().is_off, "it is turned off, as the log says");
        self.store.history(Some(loop_name), false, limit).await
    }

    pub async fn plugin(&self, digest: &str) -> anyhow::Result<Binary> {
        self.store.plugin(digest).await
    }

    /// Writes what has been noted so far, at once, and says whether that worked.
    pub(super) fn flush(&self) -> impl Future<Output = bool> + use<> {
        let (waiter, written) = oneshot::channel();
        self.change(|state| state.waiters.push(waiter));
        self.someone_waits.notify_one();
        async { written.await.unwrap_or(false) }
    }

    /// Like [`Self::flush`], if anything is waiting or being written.
    pub async fn flush_if_used(&self) {
        if self.state.lock().is_writing {
            self.flush().await;
        }
    }

    pub(super) async fn recall_book(&self, loop_name: &str) -> RecalledBook {
        if let Some(book) = self.state.lock().books_read_ahead.remove(loop_name) {
            return RecalledBook::Found(book);
        }
        let book = self.read(self.store.books(Some(loop_name))).await.map(|mut books| books.remove(loop_name));
        book.map_or(RecalledBook::Unknown, |book| book.map_or(RecalledBook::Nothing, RecalledBook::Found))
    }

    /// These reach the journal together.
    pub(super) fn add(&self, drafts: impl IntoIterator<Item = Draft>) {
        self.change(|state| drafts.into_iter().for_each(|draft| state.batch.add(draft, state.has_warned)));
    }

    pub(super) fn add_plugin(&self, binary: Arc<Binary>) {
        self.change(|state| drop(state.batch.plugins.insert(binary.digest.clone(), binary)));
    }

    fn change(&self, change: impl FnOnce(&mut WriterState)) {
        let mut state = self.state.lock();
        if state.is_off {
            return;
        }
        change(&mut state);
        if !std::mem::replace(&mut state.is_writing, true)
            && let Some(this) = self.this.upgrade()
        {
            self.background.spawn_awaited(this.write_until_idle());
        }
    }

    async fn read<T>(&self, reading: impl Future<Output = anyhow::Result<T>>) -> Option<T> {
        if self.state.lock().is_off {
            return None;
        }
        let late = |_| Err(anyhow::anyhow!("it did not answer in time"));
        let read = tokio::time::timeout(RECALL_TIMEOUT, reading).await.unwrap_or_else(late);
        read.inspect_err(|error| self.warn(&format!("{error:#}"))).ok()
    }

    async fn write_until_idle(self: Arc<Self>) {
        let write = async {
            let (mut pause, mut is_last_try) = (SPACING, false);
            while let Some((batch, waiters)) = self.take_work() {
                match self.write(batch, waiters).await {
                    Ok(()) => pause = SPACING,
                    Err(error) => {
                        self.warn(&format!("{error:#}"));
                        if is_last_try {
                            return;
                        }
                        pause = (pause * 2).min(LONGEST_RETRY);
                    }
                }
                tokio::select! {
                    () = tokio::time::sleep(pause) => {}
                    () = self.someone_waits.notified() => {}
                    () = self.background.closing() => is_last_try = true,
                }
            }
        };
        let out_of_time = async {
            self.background.closing().await;
            tokio::time::sleep(EXIT_TIMEOUT).await;
        };
        tokio::select! {
            () = write => {}
            () = out_of_time => {}
        }
    }

    fn take_work(&self) -> Option<(Batch, Vec<oneshot::Sender<bool>>)> {
        let mut state = self.state.lock();
        let (batch, waiters) = (std::mem::take(&mut state.batch), std::mem::take(&mut state.waiters));
        let is_idle = batch.drafts.is_empty() && batch.plugins.is_empty() && waiters.is_empty();
        state.is_writing = !state.is_off && !is_idle;
        state.is_writing.then_some((batch, waiters))
    }

    /// What it fails to write is kept for the next attempt.
    async fn write(&self, mut batch: Batch, waiters: Vec<oneshot::Sender<bool>>) -> anyhow::Result<()> {
        let written = async {
            let (mut drafts, mut rows) = (batch.drafts.values().peekable(), Vec::new());
            while let Some(draft) = drafts.next() {
                rows.push(Row { body: (draft.body)(), ..draft.row.clone() });
                // The end of a run must go with its loop's book.
                let is_loop_whole = drafts.peek().is_none_or(|next| next.row.loop_name != draft.row.loop_name);
                let most = if is_loop_whole { ROWS_IN_A_WRITE } else { 2 * ROWS_IN_A_WRITE };
                if rows.len() >= most || drafts.peek().is_none() {
                    self.store.write(std::mem::take(&mut rows)).await?;
                }
            }
            waiters.into_iter().for_each(|waiter| _ = waiter.send(true));
            let (drafts, has_plugins) = (std::mem::take(&mut batch.drafts), !batch.plugins.is_empty());
            batch.history = 0;
            for binary in batch.plugins.values() {
                self.store.write_plugin(binary).await?;
            }
            batch.plugins.clear();
            self.prune(drafts.into_values(), has_plugins).await
        };
        let written = written.await;
        let mut state = self.state.lock();
        let newer = std::mem::replace(&mut state.batch, batch);
        newer.drafts.into_values().for_each(|draft| state.batch.add(draft, written.is_err()));
        state.batch.plugins.extend(newer.plugins);
        if written.is_ok() && std::mem::take(&mut state.has_warned) {
            self.events.emit(EventKind::info("the journal is being kept again"));
        }
        written
    }

    async fn prune(&self, written: impl Iterator<Item = Draft>, has_new_plugins: bool) -> anyhow::Result<()> {
        let now = Moment::now();
        for (name, oldest) in written.filter_map(|draft| Some((draft.row.loop_name, draft.oldest_kept?))) {
            // With many loops this is long. The next write of each has another try.
            if Moment::now() > now + SPACING && !self.state.lock().waiters.is_empty() {
                break;
            }
            if self.state.lock().trimmed.get(&name).is_none_or(|last| now >= *last + TRIM_PERIOD) {
                self.store.trim(&name, oldest).await?;
                self.state.lock().trimmed.insert(name, now);
            }
        }
        if has_new_plugins || self.state.lock().swept.is_none_or(|last| now >= last + SWEEP_PERIOD) {
            self.store.sweep().await?;
            let mut state = self.state.lock();
            state.swept = Some(now);
            state.trimmed.retain(|_, last| now < *last + TRIM_PERIOD);
        }
        Ok(())
    }

    /// Says once for each spell of trouble that the host does without.
    fn warn(&self, why: &str) {
        if !std::mem::replace(&mut self.state.lock().has_warned, true) {
            self.events.emit(EventKind::warning(format!(
                "running without the journal in {}, so a restart forgets runs, health, pauses and rollbacks: {why}",
                self.store.location()
            )));
        }
    }
}

impl Batch {
    fn add(&mut self, draft: Draft, is_capped: bool) {
        let key = (draft.row.loop_name.clone(), draft.row.kind, draft.row.id.clone());
        let is_wanted = match self.drafts.get(&key) {
            Some(waiting) => draft.row.revision >= waiting.row.revision,
            None => !is_capped || draft.oldest_kept.is_none() || self.history < MAX_WAITING_HISTORY,
        };
        if is_wanted {
            let is_history = draft.oldest_kept.is_some();
            self.history += usize::from(self.drafts.insert(key, draft).is_none() && is_history);
        }
    }
}
