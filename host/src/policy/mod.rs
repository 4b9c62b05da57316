//! Decisions, as pure functions and state machines. Time and chance come in as arguments.

pub mod blame;
pub mod catch_up;
mod cron;
pub mod flapping;
pub mod pacing;
pub mod probation;
pub mod rate;
pub mod schedule;
pub mod throttle;
