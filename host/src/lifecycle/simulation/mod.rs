//! Drives the machines of several hosts, and their ledger, from a seed. `invariants` checks every step.
//!
//! `SIMULATION_SEED=N cargo test --workspace --lib simulation -- --nocapture` prints the steps of one seed.

mod invariants;
mod journal;
mod times;
mod versions;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::catch_unwind;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use self::world::World;

/// What must have happened under some seed, or the invariants would hold for want of being tried.
const MILESTONES: [&str; 15] = [
    "caught up",
    "missed",
    "resumed",
    "gave up and ended",
    "gave up and went on",
    "lease lost",
    "limit reached",
    "rate reached",
    "repeated without a report",
    "rolled back",
    "scheduled run",
    "started again",
    "stood by",
    "throttled",
    "triggered in a pause",
];

/// Seeds that lead to cases too rare for the usual ones. A change to the world's random choices makes them ordinary.
const RARE_CASES: [u64; 3] = [
    5108665600755477114, // For a while, the only member is a dead host from before the rate.
    1988410517896014570, // Two replies are lost after a host has let go of the lock on runs.
    6817525780282578861, // A triggered run is resumed ahead of an owed time, and recorded late.
];

fn simulate(seed: u64, prints_steps: bool) -> BTreeSet<&'static str> {
    catch_unwind(|| World::new(seed, prints_steps).run())
        .unwrap_or_else(|_| panic!("the simulation failed; run it again with SIMULATION_SEED={seed}"))
}

fn simulate_all(seeds: Range<u64>) -> BTreeSet<&'static str> {
    seeds.into_par_iter().flat_map_iter(|seed| simulate(seed, false)).collect()
}

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

#[test]
fn invariants_hold_and_loops_make_progress() {
    if let Some(seed) = variable("SIMULATION_SEED") {
        return drop(simulate(seed, true));
    }
    assert_eq!(simulate_all(0..20_000), MILESTONES.into());
    RARE_CASES.into_iter().for_each(|seed| drop(simulate(seed, false)));

    let end = Instant::now() + Duration::from_mins(variable("SOAK_MINUTES").unwrap_or(0));
    while Instant::now() < end {
        let first = fastrand::u64(..u64::MAX / 2);
        simulate_all(first..first + 1000);
        println!("1000 seeds from {first} passed");
    }
}
