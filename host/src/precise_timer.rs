//! Timers that are late by microseconds, where Tokio's are late by up to two milliseconds. They go by real time.
//!
//! One thread waits on a `timerfd`, so setting or dropping a timer wakes nothing.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

static TIMERS: Mutex<Timers> = Mutex::new(Timers { descriptor: None, made: 0, pending: BTreeMap::new() });

/// Dropping it withdraws its action, unless that has begun.
pub struct PreciseTimer((Instant, u64));

struct Timers {
    descriptor: Option<Arc<OwnedFd>>,
    made: u64,
    pending: BTreeMap<(Instant, u64), Box<dyn FnOnce() + Send>>,
}

/// Starts the thread, if it is not running yet. Without it no timer fires.
pub fn start_thread() -> io::Result<()> {
    let mut timers = TIMERS.lock();
    if timers.descriptor.is_none() {
        let descriptor = Arc::new(rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?);
        let waited_on = descriptor.clone();
        std::thread::Builder::new().name("timer".into()).spawn(move || fire_timers(&waited_on))?;
        timers.descriptor = Some(descriptor);
        timers.set_for_earliest();
    }
    Ok(())
}

impl PreciseTimer {
    /// `action` holds up every other timer, so it must be brief.
    pub fn after(wait: Duration, action: impl FnOnce() + Send + 'static) -> Self {
        let (due, mut timers) = (Instant::now() + wait, TIMERS.lock());
        timers.made += 1;
        let key = (due, timers.made);
        timers.pending.insert(key, Box::new(action));
        if timers.earliest() == Some(key) {
            timers.set_for_earliest();
        }
        Self(key)
    }
}

impl Drop for PreciseTimer {
    fn drop(&mut self) {
        let mut timers = TIMERS.lock();
        let (was_earliest, action) = (timers.earliest() == Some(self.0), timers.pending.remove(&self.0));
        if was_earliest {
            timers.set_for_earliest();
        }
        // What the action holds may be another timer.
        drop(timers);
        drop(action);
    }
}

impl Timers {
    fn earliest(&self) -> Option<(Instant, u64)> {
        self.pending.first_key_value().map(|(key, _)| *key)
    }

    fn set_for_earliest(&self) {
        let Some(descriptor) = &self.descriptor else { return };
        // Zero turns it off.
        let wait = |(due, _): (Instant, u64)| due.duration_since(Instant::now()).max(Duration::from_nanos(1));
        let it_value = self.earliest().map_or(Duration::ZERO, wait).try_into().unwrap_or_default();
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        let _arguments_are_valid = rustix::time::timerfd_settime(descriptor, TimerfdTimerFlags::empty(), &setting);
    }
}

fn fire_timers(descriptor: &OwnedFd) {
    loop {
        let _expired_or_interrupted = rustix::io::read(descriptor, &mut [0; 8]);
        let due = {
            let mut timers = TIMERS.lock();
            let later = timers.pending.split_off(&(Instant::now(), u64::MAX));
            let due = std::mem::replace(&mut timers.pending, later);
            timers.set_for_earliest();
            due
        };
        due.into_values().for_each(|action| action());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_timer_is_never_early_and_a_dropped_one_never_fires() {
        start_thread().unwrap();
        let (fired, firings) = mpsc::channel();
        let set = |wait| {
            let (fired, start) = (fired.clone(), Instant::now());
            PreciseTimer::after(wait, move || fired.send(start.elapsed() >= wait).unwrap())
        };
        let far = set(Duration::from_hours(1));
        let _near = [900, 0, 300, 5000, 1].map(Duration::from_micros).map(set);
        drop((far, fired));
        assert_eq!(Vec::from_iter(firings), [true; 5]);
    }
}
