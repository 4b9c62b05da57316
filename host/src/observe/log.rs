//! The log on standard error. Sources append to a buffer, and one thread writes it out.
//!
//! While the reader keeps reading, a loop that has filled its own share of the buffer waits, and nothing is lost.
//! Once the reader has taken nothing for a second, records that do not fit are dropped and counted instead.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::io::Errno;
use tokio::sync::Notify;

use super::format::Style;
use crate::clock::Moment;
use crate::config::LogFormat;
use crate::event::{Event, EventKind, Level, Sink};

/// What one loop may have waiting in the buffer.
const SHARE_BYTES: usize = 64 << 10;
/// And what it may have once all loops together have `CROWDED_BYTES`.
const CROWDED_SHARE_BYTES: usize = 4 << 10;
const CROWDED_BYTES: usize = 8 << 20;
const STALL: Duration = Duration::from_secs(1);
const STALL_CHECK: Duration = Duration::from_millis(100);
/// Where records come as fast as this, those that arrive this soon after a write share the next, and need not wake the
/// writer.
const LINGER: Duration = Duration::from_micros(500);

pub struct Log {
    level: Level,
    style: Style,
    state: Mutex<State>,
    /// Numbers the buffer's contents, from 1. It moves on when the writer takes them.
    batch: AtomicU64,
    work: Condvar,
    written: Notify,
}

/// One loop's way into the log. Its counts change under the log's lock.
struct LoopLog {
    log: Arc<Log>,
    /// The batch that it last wrote to, and its bytes in that.
    batch: AtomicU64,
    bytes: AtomicUsize,
    /// The last batch in which it filled its share.
    filled_batch: AtomicU64,
}

#[derive(Default)]
struct State {
    buffer: Vec<u8>,
    writer_asleep: bool,
    /// While a write is under way, when the reader last took something.
    progress: Option<Moment>,
    unread_in_pipe: u64,
    stalled: bool,
    dropped: u64,
    dropped_reported: u64,
}

impl Log {
    pub fn start(format: LogFormat, level: Level) -> io::Result<Arc<Self>> {
        let log = Arc::new(Self {
            level,
            style: Style::for_standard_error(format),
            state: Mutex::default(),
            batch: 1.into(),
            work: Condvar::new(),
            written: Notify::new(),
        });
        let writer = log.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || writer.write_out())?;
        Ok(log)
    }

    pub fn dropped(&self) -> u64 {
        self.state.lock().dropped
    }

    /// Waits until everything is written, or the reader has stalled.
    pub async fn flush(&self) {
        self.wait_until(|state| state.buffer.is_empty() && state.progress.is_none()).await;
    }

    async fn wait_until(&self, done: impl Fn(&State) -> bool) {
        loop {
            let written = self.written.notified();
            {
                let mut state = self.state.lock();
                if done(&state) || self.has_stalled(&mut state) {
                    return;
                }
            }
            let _time_to_check = tokio::time::timeout(STALL_CHECK, written).await;
        }
    }

    fn has_stalled(&self, state: &mut State) -> bool {
        if let Some(progress) = state.progress.as_mut().filter(|_| !state.stalled) {
            // A pipe frees room a page at a time, so a very slow reader shows only in its count of unread bytes.
            let (unread, now) = (rustix::io::ioctl_fionread(io::stderr()).unwrap_or(0), Moment::now());
            if std::mem::replace(&mut state.unread_in_pipe, unread) != unread {
                *progress = now;
            }
            state.stalled = now.since(*progress) >= STALL;
        }
        state.stalled
    }

    fn write_out(&self) {
        let is_file = rustix::fs::fstat(io::stderr())
            .is_ok_and(|file| rustix::fs::FileType::from_raw_mode(file.st_mode).is_file());
        // Small writes to anything but a file return often enough to show that the reader is alive.
        let most = if is_file { usize::MAX } else { 4096 };
        let (mut batch, mut state, mut is_busy) = (Vec::new(), self.state.lock(), false);
        loop {
            self.report_drops(&mut state);
            if state.buffer.is_empty() {
                state.progress = None;
                self.written.notify_waiters();
                let emptied = Moment::now();
                if is_busy {
                    self.work.wait_for(&mut state, LINGER);
                }
                while state.buffer.is_empty() {
                    state.writer_asleep = true;
                    self.work.wait(&mut state);
                }
                is_busy = Moment::now() < emptied + 2 * LINGER;
            }
            batch.clear();
            batch.shrink_to(4 * SHARE_BYTES);
            std::mem::swap(&mut batch, &mut state.buffer);
            self.batch.fetch_add(1, Relaxed);
            self.written.notify_waiters();
            for chunk in batch.chunks(most) {
                state.progress = Some(Moment::now());
                state.stalled = false;
                MutexGuard::unlocked(&mut state, || write_all(chunk));
            }
        }
    }

    fn report_drops(&self, state: &mut State) {
        let count = state.dropped - std::mem::replace(&mut state.dropped_reported, state.dropped);
        if count > 0 {
            self.style.write(&mut state.buffer, Timestamp::now(), &EventKind::LogDropped { count }.into());
        }
    }

    /// Adds a record, unless it is dropped, and gives its length.
    fn append(&self, state: &mut State, event: &Event) -> usize {
        let before = state.buffer.len();
        if before >= SHARE_BYTES && self.has_stalled(state) {
            state.dropped += 1;
            return 0;
        }
        self.style.write(&mut state.buffer, Timestamp::now(), event);
        if std::mem::take(&mut state.writer_asleep) || state.buffer.len() >= SHARE_BYTES {
            self.work.notify_one();
        }
        state.buffer.len() - before
    }
}

impl Sink for Log {
    fn record(&self, event: &Event) {
        if event.kind.level() >= self.level {
            self.append(&mut self.state.lock(), event);
        }
    }

    #[inline]
    fn wants_routine(&self, level: Level) -> bool {
        level >= self.level
    }

    fn for_loop(self: Arc<Self>) -> Option<Arc<dyn Sink>> {
        Some(Arc::new(LoopLog { log: self, batch: 0.into(), bytes: 0.into(), filled_batch: 0.into() }))
    }
}

impl Sink for LoopLog {
    fn record(&self, event: &Event) {
        if event.kind.level() < self.log.level {
            return;
        }
        let mut state = self.log.state.lock();
        let batch = self.log.batch.load(Relaxed);
        let earlier = if self.batch.load(Relaxed) == batch { self.bytes.load(Relaxed) } else { 0 };
        let bytes = earlier + self.log.append(&mut state, event);
        let share = if state.buffer.len() < CROWDED_BYTES { SHARE_BYTES } else { CROWDED_SHARE_BYTES };
        self.batch.store(batch, Relaxed);
        self.bytes.store(bytes, Relaxed);
        self.filled_batch.store(if bytes >= share && !state.stalled { batch } else { 0 }, Relaxed);
    }

    #[inline]
    fn wants_routine(&self, level: Level) -> bool {
        self.log.wants_routine(level)
    }

    fn backlog(&self) -> Option<BoxFuture<'_, ()>> {
        let is_full = || self.filled_batch.load(Relaxed) == self.log.batch.load(Relaxed);
        is_full().then(|| {
            Box::pin(async move {
                self.log.wait_until(|_| !is_full()).await;
                // If it was a stall that ended the wait, nothing is to be waited for until the reader is back.
                self.filled_batch.store(0, Relaxed);
            }) as _
        })
    }
}

fn write_all(mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match rustix::io::write(io::stderr(), bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::INTR) => {}
            // The parent process made the descriptor non-blocking.
            Err(Errno::AGAIN) => std::thread::sleep(Duration::from_millis(1)),
            // Nobody is listening, and the loops matter more than their log.
            Err(_) => return,
        }
    }
}
