//! Wall time with processor time beside it, for work that waits. The servers' share is in neither side's processor time.

use std::sync::{Arc, Mutex};

use harness::Invocation;
use libc::{RUSAGE_CHILDREN, RUSAGE_THREAD};

use crate::measure::{row, time, timed, wall_time};

/// Seconds for one call. Costs are ordered by their wall time.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Cost {
    pub wall: f64,
    processor: f64,
}

impl Cost {
    /// What one iteration adds to a command that is given a number of them.
    pub fn of_iteration(iterations: u32, command: impl Fn(u32) -> Invocation) -> Self {
        let run = |count| {
            let (invocation, before) = (command(count), processor_time(RUSAGE_CHILDREN));
            Self { wall: wall_time(invocation), processor: processor_time(RUSAGE_CHILDREN) - before }
        };
        let (_warms_the_cache, fixed, all) = (run(1), run(1), run(iterations + 1));
        Self { wall: all.wall - fixed.wall, processor: all.processor - fixed.processor }.shared_by(iterations)
    }

    /// Calls made from a task, as a service would make them. The first is not counted, because it connects.
    pub fn of_native<Calls>(calls: u32, start: impl Future<Output = impl FnMut(u32) -> Calls>) -> Self
    where
        Calls: Future<Output = ()> + Send + 'static,
    {
        let used = Arc::new(Mutex::new(0.0));
        let (total, mut builder) = (used.clone(), tokio::runtime::Builder::new_multi_thread());
        builder.on_thread_stop(move || *total.lock().unwrap() += processor_time(RUSAGE_THREAD));
        let runtime = builder.enable_all().build().unwrap();
        let mut make_calls = runtime.block_on(start);
        runtime.block_on(make_calls(1));
        let wall = timed(|| runtime.block_on(runtime.spawn(make_calls(calls))).unwrap());
        drop((make_calls, runtime));
        Self { wall, processor: *used.lock().unwrap() }.shared_by(calls)
    }

    pub fn of_blocking(calls: u32, make_calls: impl FnOnce()) -> Self {
        let before = processor_time(RUSAGE_THREAD);
        Self { wall: timed(make_calls), processor: processor_time(RUSAGE_THREAD) - before }.shared_by(calls)
    }

    pub fn against(self, what: &str, name: &str, theirs: Self) {
        let both = |cost: Self| format!("{}, {} on a processor", time(cost.wall), time(cost.processor));
        let (wall, processor) = (self.wall / theirs.wall, self.processor / theirs.processor);
        row(what, both(self), format!("{wall:.2}× and {processor:.2}× {name} ({})", both(theirs)));
    }

    fn shared_by(self, calls: u32) -> Self {
        Self { wall: self.wall / f64::from(calls), processor: self.processor / f64::from(calls) }
    }
}

fn processor_time(who: libc::c_int) -> f64 {
    let mut usage = std::mem::MaybeUninit::uninit();
    // SAFETY: the pointer has room for an `rusage`, which a call that succeeds has filled.
    let usage = unsafe {
        assert_eq!(libc::getrusage(who, usage.as_mut_ptr()), 0);
        usage.assume_init()
    };
    [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).iter().sum()
}
