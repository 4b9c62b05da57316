//! What a lane's iteration is waiting for, as its handler reports it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;

use crate::clock::Moment;
use crate::event::milliseconds;
use crate::text::Rounded;

/// It is put into words only when someone asks, and then must show nothing secret.
pub trait Subject: Display + Send + Sync {
    /// Beside anything else, a sleep is most likely its timeout.
    fn is_sleep(&self) -> bool;
}

#[derive(Default)]
pub struct Waits {
    /// A handler that computes is waiting for nothing, whatever it has open.
    is_blocked: AtomicBool,
    open: Mutex<OpenWaits>,
}

#[derive(Default)]
struct OpenWaits {
    made: u64,
    all: BTreeMap<u64, (Moment, Arc<dyn Subject>)>,
}

/// What an iteration is waiting for.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WaitingFor {
    /// The one that it has waited for longest, such as `GET https://api.example.com/items`.
    pub what: String,
    /// How long that has been.
    #[serde(rename = "waited_ms", serialize_with = "milliseconds")]
    pub waited: Duration,
    /// How many more requests, statements, sockets and files it is waiting for.
    pub others: usize,
}

impl Waits {
    #[inline]
    pub fn set_blocked(&self, is_blocked: bool) {
        self.is_blocked.store(is_blocked, Relaxed);
    }

    /// Gives the number by which it is closed.
    pub fn open(&self, since: Moment, subject: Arc<dyn Subject>) -> u64 {
        let OpenWaits { made, all } = &mut *self.open.lock();
        *made += 1;
        all.insert(*made, (since, subject));
        *made
    }

    pub fn close(&self, number: u64) {
        let _dropped_without_the_lock = self.open.lock().all.remove(&number);
    }

    pub(super) fn longest(&self, now: Moment) -> Option<WaitingFor> {
        let ((since, subject), others) = {
            let all = &self.open.lock().all;
            let longest = all.values().min_by_key(|(since, subject)| (subject.is_sleep(), *since));
            let calls = all.values().filter(|(_, subject)| !subject.is_sleep()).count();
            (longest.filter(|_| self.is_blocked.load(Relaxed))?.clone(), calls.saturating_sub(1))
        };
        Some(WaitingFor { what: subject.to_string(), waited: now.since(since), others })
    }
}

impl Display for WaitingFor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "waiting {} for {}", Rounded(self.waited), self.what)?;
        if self.others > 0 { write!(f, ", and for {} more", self.others) } else { Ok(()) }
    }
}
