//! Whether supervision itself works, whatever the state of the loops and of what they depend on.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::clock::Moment;

pub struct Liveness {
    lanes: Handle,
    any_overdue: Box<dyn Fn(Duration) -> bool + Send + Sync>,
    probe: Mutex<Probe>,
}

#[derive(Default)]
struct Probe {
    /// When the probe that has not come back yet was sent.
    sent: Option<Moment>,
    found_overdue: bool,
}

impl Liveness {
    /// How late a task or a kill must be before supervision counts as stuck.
    const STUCK_AFTER: Duration = Duration::from_secs(10);

    /// `any_overdue` says whether some handler has outlived its deadline by a given margin.
    pub fn new(lanes: Handle, any_overdue: impl Fn(Duration) -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { lanes, any_overdue: Box::new(any_overdue), probe: Mutex::default() })
    }

    /// Answers at once from the last probe, and sends another through the threads that run lanes.
    pub fn check(self: &Arc<Self>, now: Moment) -> Result<(), &'static str> {
        let mut probe = self.probe.lock();
        if probe.sent.is_none() {
            probe.sent = Some(now);
            let this = self.clone();
            self.lanes.spawn(async move {
                let found_overdue = (this.any_overdue)(Self::STUCK_AFTER);
                *this.probe.lock() = Probe { sent: None, found_overdue };
            });
        }
        match probe.sent {
            Some(sent) if now.since(sent) > Self::STUCK_AFTER => {
                Err("the threads that run loops have not answered for 10s")
            }
            _ if probe.found_overdue => Err("a handler is still running 10s after its deadline"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fails_while_the_lanes_runtime_is_stuck_or_a_kill_is_overdue() {
        for overdue in [false, true] {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let liveness = Liveness::new(runtime.handle().clone(), move |_| overdue);
            let later = Moment::ZERO + 2 * Liveness::STUCK_AFTER;
            assert_eq!(liveness.check(Moment::ZERO), Ok(()));
            assert!(liveness.check(later).is_err());
            runtime.block_on(tokio::task::yield_now());
            assert_eq!(liveness.check(later).is_err(), overdue);
        }
    }
}
