//! Events for a program that embeds the library.

use std::fmt;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use tokio::sync::broadcast;
use tokio_stream::wrappers::BroadcastStream;
use tokio_stream::wrappers::errors::BroadcastStreamRecvError;

use crate::event::{Event, Level, Sink};

const CAPACITY: usize = 1024;

/// A loop's events, in order, also as a [`Stream`]. A subscriber never slows the loop: one that falls 1,024 events
/// behind misses the oldest.
pub struct Events {
    received: BroadcastStream<Event>,
    missed: u64,
}

impl Events {
    /// The next event, or `None` once the loop has ended and its last handle is dropped.
    pub async fn next(&mut self) -> Option<Event> {
        futures_util::StreamExt::next(self).await
    }

    /// How many events were missed by falling behind.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        loop {
            match ready!(Pin::new(&mut self.received).poll_next(cx)).transpose() {
                Ok(event) => return Poll::Ready(event),
                Err(BroadcastStreamRecvError::Lagged(count)) => self.missed += count,
            }
        }
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("missed", &self.missed).finish_non_exhaustive()
    }
}

/// Costs nothing until its first subscriber.
#[derive(Default)]
pub struct Broadcast(OnceLock<broadcast::Sender<Event>>);

impl Broadcast {
    pub fn subscribe(&self) -> Events {
        Events { received: self.0.get_or_init(|| broadcast::Sender::new(CAPACITY)).subscribe().into(), missed: 0 }
    }
}

impl Sink for Broadcast {
    fn record(&self, event: &Event) {
        if let Some(sender) = self.0.get() {
            let _no_subscribers = sender.send(event.clone());
        }
    }

    fn wants_routine(&self, _: Level) -> bool {
        self.0.get().is_some_and(|sender| sender.receiver_count() > 0)
    }
}
