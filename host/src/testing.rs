//! Helpers for unit tests.

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed};

use crate::outcome::Reason;

/// Mostly a failure's reason, and otherwise `None` for a success.
pub fn outcome() -> impl Strategy<Value = Option<Reason>> {
    proptest::option::weighted(0.8, proptest::sample::select(&Reason::ALL[..]))
}

/// Property tests run the same cases every time.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0x1007), failure_persistence: None, ..Config::default() }
}
