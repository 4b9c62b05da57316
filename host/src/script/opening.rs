//! The readings of clocks with which an iteration opens, before it first calls or waits.
//!
//! A new instance sets itself up first, and may read the clocks for that, where the recorded one had long since done so.
//! Those readings must not use up the recorded ones, or each later one would be out by a place.

use crate::scenario::{Step, StepKind};

const MAX_OTHER_COUNT: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Readings {
    wall: usize,
    monotonic: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Opening {
    readings: Readings,
    pub is_over: bool,
}

impl Readings {
    /// Whether a step of this kind is one of them, which it then uses up.
    pub fn take(&mut self, kind: StepKind) -> bool {
        self.of(kind).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }

    /// These, and then the likeliest others. A count that was made out of step is often a few too high.
    pub fn and_others(self) -> impl Iterator<Item = Self> {
        let others = (0..=MAX_OTHER_COUNT).map(move |monotonic| Self { monotonic, ..self });
        [self].into_iter().chain(others.filter(move |other| *other != self))
    }

    fn of(&mut self, kind: StepKind) -> Option<&mut usize> {
        match kind {
            StepKind::Wall => Some(&mut self.wall),
            StepKind::Monotonic => Some(&mut self.monotonic),
            _ => None,
        }
    }
}

impl Opening {
    pub fn of(steps: &[Step]) -> Self {
        let mut opening = Self::default();
        steps.iter().for_each(|step| opening.count(step.kind));
        opening
    }

    pub fn count(&mut self, kind: StepKind) {
        self.is_over |= matches!(kind, StepKind::Call | StepKind::Wait | StepKind::Poll);
        if let Some(count) = self.readings.of(kind).filter(|_| !self.is_over) {
            *count += 1;
        }
    }

    pub fn has_readings(&self) -> bool {
        self.readings != Readings::default()
    }

    pub fn beyond(&self, other: &Self) -> Readings {
        Readings {
            wall: self.readings.wall.saturating_sub(other.readings.wall),
            monotonic: self.readings.monotonic.saturating_sub(other.readings.monotonic),
        }
    }
}
