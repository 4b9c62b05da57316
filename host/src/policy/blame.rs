//! From what happened in an iteration to its outcome, and whose fault a failure is.

use std::time::Duration;

use crate::outcome::{Failure, Next, Outcome, Reason};
use crate::text::{Exact, Rounded};

/// What happened in one iteration.
#[derive(Debug)]
pub struct Evidence {
    /// What the handler's call came to.
    pub returned: Outcome,
    /// What the host saw, in any order.
    pub incidents: Vec<Incident>,
}

#[derive(Clone, Debug)]
pub enum Incident {
    /// A deadline passed before the handler returned, as this failure describes.
    MissedDeadline(Failure),
    /// Where the guest was when its call was dropped.
    StoppedAt(Box<str>),
    /// It returned before `min-iteration-time`, with no stop requested.
    TooFast {
        took: Duration,
        least: Duration,
    },
    TransactionLeftOpen,
    /// State that it had read was changed, so its writes are void.
    Conflict(String),
    /// Its state could not be read or stored, so its writes are void.
    StateLost(String),
    /// A database was away when the iteration last turned to it. A handler may succeed all the same.
    Outage(String),
    /// Its recording is in this file.
    Recorded(Box<str>),
}

impl Evidence {
    #[inline]
    pub fn new(returned: Outcome) -> Self {
        Self { returned, incidents: Vec::new() }
    }

    /// What it returned, if that was a success and nothing else happened. This is the common case of [`Self::judge`].
    #[inline]
    pub fn plain_success(&self) -> Option<Next> {
        self.returned.as_ref().ok().copied().filter(|_| self.incidents.is_empty())
    }

    /// The outcome. More evidence can turn a success into a failure, but never the reverse.
    pub fn judge(&self) -> Outcome {
        macro_rules! found {
            ($pattern:pat => $value:expr) => {
                self.incidents.iter().find_map(|incident| if let $pattern = incident { Some($value) } else { None })
            };
        }
        // A handler that blocked its thread past a deadline has missed it, whatever it returns.
        let missed = found!(Incident::MissedDeadline(failure) => failure.clone());
        let too_fast = found!(Incident::TooFast { took, least } => too_fast(*took, *least));
        let left_open = found!(Incident::TransactionLeftOpen => Failure::retry(LEFT_OPEN));
        let own = match missed.map_or_else(|| self.returned.clone(), Err) {
            Ok(next) => too_fast.filter(|_| next != Next::Done).or(left_open).map_or(Ok(next), Err),
            Err(failure) => Err(failure),
        };

        let void = found!(Incident::Conflict(why) => Failure::new(Reason::Conflict, why))
            .or(found!(Incident::StateLost(why) => Failure::new(Reason::Unavailable, why)));
        let recording = found!(Incident::Recorded(file) => file.clone());
        let mut failure = match (own, void) {
            (Ok(next), None) => return Ok(next),
            (Ok(_), Some(void)) => return Err(Failure { recording, ..void }),
            // A plugin that panics or gives up over a conflict is no more to blame than one that returns it.
            (Err(failure), Some(void)) if is_own_choice(failure.reason) => return Err(Failure { recording, ..void }),
            (Err(failure), _) => failure,
        };

        let ran_out_of_time = matches!(failure.reason, Reason::Watchdog | Reason::Deadline);
        if let Some(outage) = found!(Incident::Outage(outage) => outage)
            && (ran_out_of_time || is_own_choice(failure.reason))
        {
            let link = if ran_out_of_time { "was" } else { "failed:" };
            let message = format!("{outage}, and the iteration {link} {}", failure.message);
            failure = Failure { backtrace: failure.backtrace, ..Failure::new(Reason::Unavailable, message) };
        }
        failure.backtrace = failure.backtrace.or(found!(Incident::StoppedAt(frames) => frames.clone()));
        Err(Failure { recording, ..failure })
    }
}

const LEFT_OPEN: &str =
    "a Postgres transaction was left open, and has been rolled back; end it with commit or rollback";

/// Whether the handler ended this way by itself, as it might on any error that it was given.
fn is_own_choice(reason: Reason) -> bool {
    matches!(reason, Reason::Error | Reason::Fatal | Reason::Trap | Reason::TooFast)
}

fn too_fast(took: Duration, least: Duration) -> Failure {
    let message = format!("succeeded after only {}, sooner than min-iteration-time ({})", Rounded(took), Exact(least));
    Failure::new(Reason::TooFast, message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn incidents() -> Vec<Incident> {
        vec![
            Incident::MissedDeadline(Failure::new(Reason::Watchdog, "stopped")),
            Incident::TooFast { took: Duration::ZERO, least: Duration::MAX },
            Incident::TransactionLeftOpen,
            Incident::Conflict("changed".into()),
            Incident::StateLost("full".into()),
            Incident::Outage("away".into()),
        ]
    }

    fn reason(returned: Option<Reason>, incidents: &[Incident]) -> Option<Reason> {
        let returned = returned.map_or(Ok(Next::Wait), |reason| Err(Failure::new(reason, "failed")));
        Evidence { returned, incidents: incidents.to_vec() }.judge().err().map(|failure| failure.reason)
    }

    #[test]
    fn each_incident_decides_what_the_manual_says() {
        use Reason::*;
        let alone =
            |returned| incidents().into_iter().map(|incident| reason(returned, &[incident])).collect::<Vec<_>>();
        assert_eq!(alone(None), [Some(Watchdog), Some(TooFast), Some(Error), Some(Conflict), Some(Unavailable), None]);
        assert_eq!(alone(Some(Trap)), [Watchdog, Trap, Trap, Conflict, Unavailable, Unavailable].map(Some));
        assert_eq!(alone(Some(Memory)), [Watchdog, Memory, Memory, Memory, Memory, Memory].map(Some));
        let [missed, .., conflict, _, outage] = &incidents()[..] else { panic!() };
        assert_eq!(reason(None, &[missed.clone(), outage.clone()]), Some(Unavailable));
        assert_eq!(reason(None, &[missed.clone(), conflict.clone()]), Some(Watchdog));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn order_does_not_matter_and_no_evidence_mends_a_failure(
            returned in crate::testing::outcome(),
            mut seen in prop::sample::subsequence(incidents(), 0..=6).prop_shuffle(),
        ) {
            let outcome = reason(returned, &seen);
            seen.reverse();
            prop_assert_eq!(reason(returned, &seen), outcome);
            seen.pop();
            prop_assert!(reason(returned, &seen).is_none() || outcome.is_some());
        }
    }
}
