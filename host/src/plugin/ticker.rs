//! The thread that advances epochs, so that computing guests yield. It sleeps while none runs.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use wasmtime::{Engine, EngineWeak};

const TICK: Duration = Duration::from_millis(1);

static ENGINES: Mutex<Option<Vec<EngineWeak>>> = Mutex::new(None);
static WAKE: Condvar = Condvar::new();
static ASLEEP: AtomicBool = AtomicBool::new(false);
/// Guests being polled, spread over cache lines so that busy threads do not share one.
static RUNNING: [Counter; 32] = [const { Counter(AtomicUsize::new(0)) }; 32];

#[repr(align(64))]
struct Counter(AtomicUsize);

/// Ticks `engine` for as long as it lives.
pub fn register(engine: &Engine) -> std::io::Result<()> {
    let mut engines = ENGINES.lock();
    if engines.is_none() {
        std::thread::Builder::new().name("ticker".into()).spawn(run)?;
    }
    let engines = engines.get_or_insert_default();
    engines.retain(|engine| engine.upgrade().is_some());
    engines.push(engine.weak());
    Ok(())
}

/// Keeps the ticker awake while `poll` runs guest code.
#[inline]
pub fn ticking<T>(poll: impl FnOnce() -> T) -> T {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static MINE: &'static Counter = &RUNNING[THREADS.fetch_add(1, Relaxed) % RUNNING.len()]);

    struct Leave(&'static Counter);
    impl Drop for Leave {
        #[inline]
        fn drop(&mut self) {
            self.0.0.fetch_sub(1, Release);
        }
    }

    // The ticker sets ASLEEP and then reads the counters; this does the reverse, so one sees the other.
    let leave = Leave(MINE.with(|counter| *counter));
    leave.0.0.fetch_add(1, SeqCst);
    if ASLEEP.load(SeqCst) {
        let _ticker_is_waiting = ENGINES.lock();
        ASLEEP.store(false, SeqCst);
        WAKE.notify_one();
    }
    poll()
}

fn run() {
    let idle = || RUNNING.iter().all(|counter| counter.0.load(SeqCst) == 0);
    loop {
        std::thread::sleep(TICK);
        let mut engines = ENGINES.lock();
        engines.iter().flatten().filter_map(EngineWeak::upgrade).for_each(|engine| engine.increment_epoch());
        if idle() {
            ASLEEP.store(true, SeqCst);
            if idle() {
                WAKE.wait(&mut engines);
            }
            ASLEEP.store(false, SeqCst);
        }
    }
}
