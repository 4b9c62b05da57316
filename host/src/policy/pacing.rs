//! How long a lane waits after an iteration, and when its loop gives up.

use std::time::Duration;

use crate::outcome::{Next, Reason};

/// The settings that pacing obeys.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_failures: u32,
    pub wait_time: Duration,
    pub wait_time_after_fail: Option<Duration>,
    pub max_backoff: Duration,
}

/// What a lane does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Wait `wait-time`, or for the schedule.
    Rest,
    /// Go on with the same run after this long.
    Continue(Duration),
    Done,
    GiveUp,
}

/// The circumstances of a failure.
#[derive(Clone, Copy, Debug)]
pub struct FailureContext {
    pub reason: Reason,
    /// The least wait that the handler asked for.
    pub retry_after: Duration,
    pub draining: bool,
    /// A random number from 0 to 1.
    pub jitter: f64,
}

/// One lane's failures since its last success.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pacing {
    failures: u32,
    /// Those of them that were the handler's own.
    faults: u32,
    /// Those faults that have already made the loop give up.
    spent_faults: u32,
}

impl Pacing {
    /// Failures in a row, whoever caused them.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    #[inline]
    pub fn succeeded(&mut self, next: Next) -> Step {
        *self = Self::default();
        match next {
            Next::Wait => Step::Rest,
            Next::Now => Step::Continue(Duration::ZERO),
            Next::After(wait) => Step::Continue(wait),
            Next::Done => Step::Done,
        }
    }

    pub fn failed(&mut self, rules: &Rules, context: FailureContext) -> Step {
        self.failures = self.failures.saturating_add(1);
        if context.reason.is_handlers_fault() {
            self.faults = self.faults.saturating_add(1);
            let at_limit = rules.max_failures > 0 && self.faults - self.spent_faults >= rules.max_failures;
            if (at_limit || context.reason == Reason::Fatal) && !context.draining {
                return Step::GiveUp;
            }
        }
        Step::Continue(self.wait_after(rules, context))
    }

    /// Allows `max-failures` anew, while the backoff goes on from where it is.
    pub fn carry_on(&mut self) {
        self.spent_faults = self.faults;
    }

    /// Allows `max-failures` anew, and starts the backoff again.
    pub fn start_run(&mut self) {
        *self = Self { failures: self.failures, ..Self::default() };
    }

    /// The wait after the failure that was counted last.
    pub fn wait_after(&self, rules: &Rules, context: FailureContext) -> Duration {
        let wait = match context.reason {
            // Lanes that collided must not come back in step, so all of this wait is random.
            Reason::Conflict => doubled(CONFLICT_WAIT, self.failures).min(MAX_CONFLICT_WAIT).mul_f64(context.jitter),
            // The fleet holds the lane back until it has a slot again.
            Reason::LeaseLost | Reason::Shutdown => Duration::ZERO,
            Reason::Unavailable => rules.backoff(self.failures, context.jitter).max(MIN_OUTAGE_WAIT),
            _ => rules.backoff(self.faults, context.jitter),
        };
        wait.max(context.retry_after)
    }
}

impl Rules {
    pub fn first_wait_after_failure(&self) -> Duration {
        match self.wait_time_after_fail {
            None => self.wait_time.max(Duration::from_secs(1)),
            Some(Duration::ZERO) => self.wait_time,
            Some(wait) => wait,
        }
    }

    fn backoff(&self, failures: u32, jitter: f64) -> Duration {
        let first = self.first_wait_after_failure();
        if failures <= 1 || self.max_backoff <= first || self.wait_time_after_fail == Some(Duration::ZERO) {
            return first;
        }
        let wait = doubled(first, failures).min(self.max_backoff);
        wait.saturating_add((wait / 10).mul_f64(jitter))
    }
}

const CONFLICT_WAIT: Duration = Duration::from_millis(4);
const MAX_CONFLICT_WAIT: Duration = Duration::from_millis(250);
const MIN_OUTAGE_WAIT: Duration = Duration::from_millis(100);

fn doubled(first: Duration, failures: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const DEFAULTS: Rules =
        Rules { max_failures: 7, wait_time: SECOND, wait_time_after_fail: None, max_backoff: Duration::from_secs(60) };

    fn failure(reason: Reason) -> FailureContext {
        FailureContext { reason, retry_after: Duration::ZERO, draining: false, jitter: 0.0 }
    }

    fn waits(rules: Rules, count: usize) -> Vec<u128> {
        let mut pacing = Pacing::default();
        let wait = |_| match pacing.failed(&Rules { max_failures: 0, ..rules }, failure(Reason::Error)) {
            Step::Continue(wait) => wait.as_millis(),
            other => panic!("{other:?}"),
        };
        (0..count).map(wait).collect()
    }

    #[test]
    fn backoff_doubles_to_its_cap() {
        assert_eq!(waits(DEFAULTS, 8), [1000, 2000, 4000, 8000, 16_000, 32_000, 60_000, 60_000]);
    }

    #[test]
    fn zero_settings_mean_what_the_manual_says() {
        let quick = Rules { wait_time: SECOND / 100, ..DEFAULTS };
        assert_eq!(waits(quick, 2), [1000, 2000]);
        assert_eq!(waits(Rules { wait_time_after_fail: Some(Duration::ZERO), ..quick }, 3), [10, 10, 10]);
        assert_eq!(waits(Rules { max_backoff: Duration::ZERO, ..quick }, 3), [1000, 1000, 1000]);
    }

    fn duration() -> impl Strategy<Value = Duration> {
        prop_oneof![Just(Duration::ZERO), Just(Duration::MAX), (1..200_000u64).prop_map(Duration::from_millis)]
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn gives_up_exactly_when_faults_in_a_row_reach_the_limit(
            max_failures in 0..5u32,
            history in prop::collection::vec((crate::testing::outcome(), prop::bool::weighted(0.1)), 0..40),
        ) {
            let rules = Rules { max_failures, ..DEFAULTS };
            let mut pacing = Pacing::default();
            for (index, &(reason, draining)) in history.iter().enumerate() {
                let Some(reason) = reason else {
                    prop_assert_eq!(pacing.succeeded(Next::Wait), Step::Rest);
                    continue;
                };
                let streak: Vec<_> = history[..=index].iter().rev().map_while(|(reason, _)| *reason).collect();
                let faults = streak.iter().filter(|reason| reason.is_handlers_fault()).count() as u32;
                let spent = reason.is_handlers_fault() && max_failures > 0 && faults >= max_failures;
                let step = pacing.failed(&rules, FailureContext { draining, ..failure(reason) });
                prop_assert_eq!(step == Step::GiveUp, !draining && (spent || reason == Reason::Fatal));
                prop_assert_eq!(pacing.failures() as usize, streak.len());
            }
        }

        #[test]
        fn backoff_stays_between_the_first_wait_and_the_cap(
            wait_time in duration(), after_fail in prop::option::of(duration()), max_backoff in duration(),
            retry_after in duration(), jitter in 0.0..1.0f64, failures in 1..80u32,
        ) {
            let rules = Rules { max_failures: 0, wait_time, wait_time_after_fail: after_fail, max_backoff };
            let mut pacing = Pacing::default();
            let least = rules.first_wait_after_failure().max(retry_after);
            let most = max_backoff.saturating_add(max_backoff / 10).max(least);
            for _ in 0..failures {
                let step = pacing.failed(&rules, FailureContext { retry_after, jitter, ..failure(Reason::Trap) });
                prop_assert!(matches!(step, Step::Continue(wait) if (least..=most).contains(&wait)), "{step:?}");
            }
        }

        #[test]
        fn conflicts_are_retried_quickly(jitter in 0.0..1.0f64) {
            let mut pacing = Pacing::default();
            for _ in 0..100 {
                let step = pacing.failed(&DEFAULTS, FailureContext { jitter, ..failure(Reason::Conflict) });
                prop_assert!(matches!(step, Step::Continue(wait) if wait <= MAX_CONFLICT_WAIT));
            }
        }
    }
}
