//! A loop's life as one pure state machine: it takes the time and an [`Input`], and gives [`Action`]s.
//!
//! It does no I/O and reads no clock. `supervisor` drives it for real, and `simulation` from a seed.

mod lanes;
mod machine;
mod messages;
mod notes;
mod permit;
mod runs;
#[cfg(test)]
mod simulation;
mod versions;

pub use machine::LoopMachine;
pub use messages::{Action, Command, EndedIteration, Ending, Input, NextStart, RunTally, Signals, Stage, View};
pub use notes::{Health, Note, PastFailure, RecalledBook, RunNote, RunProgress, SavedLoopState};
pub use permit::{IterationCounter, Permit};
pub use versions::Version;
