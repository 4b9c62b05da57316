//! Events for API clients. The frequent kinds are sampled, so no client can slow a loop.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, broadcast};

use super::format::Style;
use crate::event::{Event, EventKind, Level, Sink};

const BACKLOG: usize = 512;
const PERIOD: Duration = Duration::from_millis(100);
/// Events in one period, of each frequent kind.
const ALLOWANCE: u32 = 50;

pub struct Feed {
    sender: broadcast::Sender<Arc<str>>,
    /// What is left of this period's allowance of successes, of failures, and of plugins' text.
    left: [AtomicU32; 3],
    subscribed: Notify,
}

impl Feed {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { sender: broadcast::Sender::new(BACKLOG), left: Default::default(), subscribed: Notify::new() })
    }

    /// Each message is a JSON log record.
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<str>> {
        if self.sender.receiver_count() == 0 {
            self.allow(ALLOWANCE);
        }
        self.subscribed.notify_one();
        self.sender.subscribe()
    }

    /// Renews the allowances for as long as anyone is listening.
    pub async fn ration(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PERIOD).await;
            if self.sender.receiver_count() == 0 {
                self.allow(0);
                self.subscribed.notified().await;
            }
            self.allow(ALLOWANCE);
        }
    }

    fn allow(&self, events: u32) {
        self.left.iter().for_each(|left| left.store(events, Relaxed));
    }
}

impl Sink for Feed {
    fn record(&self, event: &Event) {
        let take = |kind: usize| self.left[kind].try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        let wanted = match event.kind {
            _ if event.kind.level() < Level::Info => false,
            EventKind::IterationSuccess { .. } => take(0),
            EventKind::IterationFailure { .. } => take(1),
            EventKind::Output { .. } | EventKind::Log { .. } => take(2),
            _ => self.sender.receiver_count() > 0,
        };
        if wanted {
            let mut record = Vec::new();
            Style::Json.write(&mut record, Timestamp::now(), event);
            let _nobody_listens = self.sender.send(String::from_utf8_lossy(&record).trim_end().into());
        }
    }

    #[inline]
    fn wants_routine(&self, level: Level) -> bool {
        level == Level::Info && self.left[0].load(Relaxed) > 0
    }
}
