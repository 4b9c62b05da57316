//! Events for a program that embeds the library.

use std::sync::OnceLock;

use tokio::sync::broadcast;

use crate::event::{Event, Level, Sink};

const CAPACITY: usize = 1024;

/// A loop's events, in order. A subscriber never slows the loop: one that falls 1,024 events
/// behind misses the oldest.
pub struct Events {
    receiver: broadcast::Receiver<Event>,
    missed: u64,
}

impl Events {
    /// The next event, or `None` once the loop has ended and its last handle is dropped.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            match self.receiver.recv().await {
                Ok(event) => return Some(event),
                Err(broadcast::error::RecvError::Lagged(count)) => self.missed += count,
                Err(broadcast::error::RecvError::Closed) => return None,
            }
        }
    }

    /// How many events were missed by falling behind.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

/// Costs nothing until its first subscriber.
#[derive(Default)]
pub struct Broadcast(OnceLock<broadcast::Sender<Event>>);

impl Broadcast {
    pub fn subscribe(&self) -> Events {
        Events { receiver: self.0.get_or_init(|| broadcast::Sender::new(CAPACITY)).subscribe(), missed: 0 }
    }
}

impl Sink for Broadcast {
    fn record(&self, event: &Event) {
        if let Some(sender) = self.0.get() {
            let _no_subscribers = sender.send(event.clone());
        }
    }

    fn wants_routine(&self, _: Level) -> bool {
        self.0.get().is_some()
    }
}
