//! The randomness of a scenario.

use std::collections::{HashMap, VecDeque};

use super::Script;
use crate::scenario::Scenario;

/// Recorded draws are found by their length, so that a new instance's own seeding does not shift them.
pub struct RandomBytes {
    recorded: HashMap<usize, VecDeque<usize>>,
    seeded: fastrand::Rng,
}

impl RandomBytes {
    pub fn new(scenario: &Scenario) -> Self {
        let mut recorded = HashMap::<_, VecDeque<_>>::new();
        for (index, draw) in scenario.exact.random.iter().enumerate() {
            recorded.entry(draw.0.len()).or_default().push_back(index);
        }
        Self { recorded, seeded: fastrand::Rng::with_seed(scenario.seed.unwrap_or_default()) }
    }
}

impl Script {
    pub fn random(&self, length: usize) -> Vec<u8> {
        let bytes = {
            let random = &mut self.progress.lock().random;
            match random.recorded.get_mut(&length).and_then(VecDeque::pop_front) {
                Some(index) => self.scenario.exact.random[index].0.clone(),
                None => std::iter::repeat_with(|| random.seeded.u8(..)).take(length).collect(),
            }
        };
        self.trace(|| ("random".into(), hex::encode(&bytes)));
        bytes
    }
}
