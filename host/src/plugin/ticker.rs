//! Advances epochs, so that computing guests yield. It stops while none runs.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wasmtime::{Engine, EngineWeak};

use crate::precise_timer::{self, PreciseTimer};

pub const TICK: Duration = Duration::from_millis(1);

static TICKER: Mutex<Ticker> = Mutex::new(Ticker { engines: Vec::new(), next_tick: None, last_start: None });
static IS_STOPPED: AtomicBool = AtomicBool::new(true);
/// Guests being polled, spread over cache lines so that busy threads do not share one.
static RUNNING: [Counter; 32] = [const { Counter(AtomicUsize::new(0)) }; 32];

struct Ticker {
    engines: Vec<EngineWeak>,
    next_tick: Option<PreciseTimer>,
    last_start: Option<Instant>,
}

#[repr(align(64))]
struct Counter(AtomicUsize);

struct RunningGuest {
    counter: &'static Counter,
    /// It started the ticker after a rest. If it is brief and alone, no thread need wake for a tick.
    stops_ticker: bool,
}

/// Ticks `engine` for as long as it lives.
pub fn register(engine: &Engine) -> std::io::Result<()> {
    let engines = &mut TICKER.lock().engines;
    engines.retain(|engine| engine.upgrade().is_some());
    engines.push(engine.weak());
    precise_timer::start_thread()
}

/// Keeps the ticker going while `poll` runs guest code.
#[inline]
pub fn ticking<T>(poll: impl FnOnce() -> T) -> T {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static MINE: &'static Counter = &RUNNING[THREADS.fetch_add(1, Relaxed) % RUNNING.len()]);

    // To stop is to set IS_STOPPED and then read the counters. This does the reverse, so one sees the other.
    let counter = MINE.with(|counter| *counter);
    counter.0.fetch_add(1, SeqCst);
    let _until_polled = RunningGuest { counter, stops_ticker: IS_STOPPED.load(SeqCst) && start() };
    poll()
}

/// A tick between the regular ones, for a deadline.
pub fn extra_tick_after(wait: Duration) -> PreciseTimer {
    PreciseTimer::after(wait, || TICKER.lock().advance_epochs())
}

impl Drop for RunningGuest {
    #[inline]
    fn drop(&mut self) {
        self.counter.0.fetch_sub(1, Release);
        if self.stops_ticker {
            TICKER.lock().stop_if_idle();
        }
    }
}

/// Says whether it had not been started for some ticks.
#[cold]
fn start() -> bool {
    let (mut ticker, now) = (TICKER.lock(), Instant::now());
    if !IS_STOPPED.swap(false, SeqCst) {
        return false;
    }
    ticker.next_tick = Some(PreciseTimer::after(TICK, tick));
    ticker.last_start.replace(now).is_none_or(|last| now > last + 4 * TICK)
}

fn tick() {
    let mut ticker = TICKER.lock();
    ticker.advance_epochs();
    ticker.next_tick = Some(PreciseTimer::after(TICK, tick));
    ticker.stop_if_idle();
}

impl Ticker {
    fn advance_epochs(&self) {
        self.engines.iter().filter_map(EngineWeak::upgrade).for_each(|engine| engine.increment_epoch());
    }

    #[cold]
    fn stop_if_idle(&mut self) {
        let was_stopped = IS_STOPPED.swap(true, SeqCst);
        if RUNNING.iter().all(|counter| counter.0.load(SeqCst) == 0) {
            self.next_tick = None;
        } else {
            IS_STOPPED.store(was_stopped, SeqCst);
        }
    }
}
