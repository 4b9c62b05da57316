//! Whether a loop keeps going from success to failure and back.

use std::time::Duration;

use crate::clock::Moment;

/// This many failures after a success are flapping if they all lie within the last iterations, or within the last
/// minutes. The first suits a slow loop, and the second a fast one.
const FLAPS: usize = 3;
const ITERATIONS: u64 = 20;
const SPAN: Duration = Duration::from_mins(5);

/// The latest failures that followed a success, oldest first.
#[derive(Clone, Copy, Debug, Default)]
pub struct FlapHistory([Option<(u64, Moment)>; FLAPS]);

impl FlapHistory {
    pub fn add(&mut self, iteration: u64, now: Moment) {
        self.0.rotate_left(1);
        self.0[FLAPS - 1] = Some((iteration, now));
    }

    pub fn is_flapping(&self, latest_iteration: u64, now: Moment) -> bool {
        self.0[0].is_some_and(|(iteration, at)| latest_iteration < iteration + ITERATIONS || now < at + SPAN)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn failing_every_other_time_is_flapping_at_any_pace_until_it_stops(pace in 0..200_000u64, flaps in 1..9u64) {
            let (mut record, at) = (FlapHistory::default(), |iteration: u64| Moment::ZERO + Duration::from_secs(pace * iteration));
            (1..=flaps).for_each(|relapse| record.add(2 * relapse, at(2 * relapse)));
            let last = 2 * flaps + 1;
            prop_assert_eq!(record.is_flapping(last, at(last)), flaps >= 3);
            prop_assert!(!record.is_flapping(last + ITERATIONS, at(last) + SPAN));
        }
    }
}
