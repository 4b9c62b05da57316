//! Whether a newly loaded version stays.

use crate::outcome::Reason;

/// Successes that confirm a version, and crashes in a row that roll it back.
const TRIALS: u32 = 3;

/// The record of a version on trial, over all lanes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Probation {
    successes: u32,
    crashes_in_a_row: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Undecided,
    Keep,
    RollBack,
}

impl Probation {
    pub fn succeeded(&mut self) -> Verdict {
        self.successes += 1;
        self.crashes_in_a_row = 0;
        if self.successes >= TRIALS { Verdict::Keep } else { Verdict::Undecided }
    }

    pub fn failed(&mut self, reason: Reason, would_give_up: bool) -> Verdict {
        if reason.is_crash() {
            self.crashes_in_a_row += 1;
        } else if reason.is_handlers_fault() {
            self.crashes_in_a_row = 0;
        }
        if would_give_up || self.crashes_in_a_row >= TRIALS { Verdict::RollBack } else { Verdict::Undecided }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The first verdict that is not `Undecided`, where `None` is a success.
    fn verdict(history: &[Option<Reason>]) -> Option<(usize, Verdict)> {
        let mut probation = Probation::default();
        let verdicts = history.iter().map(|outcome| match outcome {
            None => probation.succeeded(),
            Some(reason) => probation.failed(*reason, *reason == Reason::Fatal),
        });
        verdicts.enumerate().find(|(_, verdict)| *verdict != Verdict::Undecided)
    }

    #[test]
    fn three_crashes_in_a_row_or_a_give_up_roll_back() {
        let [trap, hang, error, fatal] = [Reason::Trap, Reason::Watchdog, Reason::Error, Reason::Fatal].map(Some);
        assert_eq!(verdict(&[None, None, trap, hang, trap]), Some((4, Verdict::RollBack)));
        assert_eq!(verdict(&[None, fatal]), Some((1, Verdict::RollBack)));
        assert_eq!(verdict(&[trap, trap, error, trap, trap, None, trap]), None);
        assert_eq!(verdict(&[None, trap, None, trap, trap, None]), Some((5, Verdict::Keep)));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn outages_never_sway_the_verdict(history in prop::collection::vec(crate::testing::outcome(), 0..20)) {
            let mut own = history.clone();
            own.retain(|outcome| outcome.is_none_or(Reason::is_handlers_fault));
            prop_assert_eq!(verdict(&history).map(|found| found.1), verdict(&own).map(|found| found.1));
        }
    }
}
