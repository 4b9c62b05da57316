//! Which version a loop runs, and which code it would go back to.

use std::sync::Arc;
use std::time::Duration;

use crate::config::LoopSettings;
use crate::outcome::Reason;
use crate::policy::probation::{Probation, Verdict};

/// Code with the settings that it runs under. It never changes, and is cheap to clone.
pub trait Version: Clone {
    fn settings(&self) -> &Arc<LoopSettings>;

    /// Tells code apart, where it can be replaced.
    fn digest(&self) -> Option<&str>;

    /// The watchdog in force, whose default depends on the code.
    fn watchdog(&self) -> Duration;

    /// These settings with the other's code, if it can run under them.
    fn with_code_of(&self, other: &Self) -> Option<Self>;
}

pub struct Versions<V> {
    current: V,
    /// Counts changes of version.
    deployment: u64,
    /// `None` once the current code has passed.
    probation: Option<Probation>,
    /// During probation, the last code that passed, under the current settings.
    fallback: Option<V>,
    barred: Option<String>,
}

impl<V: Version> Versions<V> {
    pub fn new(first: V) -> Self {
        Self { current: first, deployment: 0, probation: Some(Probation::default()), fallback: None, barred: None }
    }

    pub fn current(&self) -> &V {
        &self.current
    }

    pub fn deployment(&self) -> u64 {
        self.deployment
    }

    pub fn has_passed(&self) -> bool {
        self.probation.is_none()
    }

    /// Whether failing now would bring other code back.
    pub fn is_on_probation(&self) -> bool {
        self.probation.is_some() && self.fallback.is_some() && self.current.settings().rollback
    }

    /// The version whose code last passed.
    pub fn last_passed(&self) -> Option<&V> {
        if self.has_passed() { Some(&self.current) } else { self.fallback.as_ref() }
    }

    pub fn barred(&self) -> Option<&str> {
        self.barred.as_deref()
    }

    /// Takes in which code an earlier process saw pass, and which it rolled back.
    pub fn recall(&mut self, passed: Option<&str>, rolled_back: Option<String>) {
        if passed.is_some() && passed == self.current.digest() {
            self.probation = None;
            self.barred = rolled_back;
        }
    }

    pub fn deploy(&mut self, new: V) {
        let old = std::mem::replace(&mut self.current, new);
        let is_new_code = old.digest() != self.current.digest();
        let last_passed = if self.has_passed() { Some(old) } else { self.fallback.take() };
        if last_passed.as_ref().is_some_and(|passed| passed.digest() == self.current.digest()) {
            self.probation = None;
        } else {
            self.probation = self.probation.filter(|_| !is_new_code).or(Some(Probation::default()));
            self.fallback = last_passed.and_then(|passed| self.current.with_code_of(&passed));
        }
        if is_new_code {
            self.barred = None;
        }
        self.deployment += 1;
    }

    /// With nothing to go back to, one success is enough to pass, even one that ends after its code was replaced.
    pub fn succeeded(&mut self, version: &V) {
        let Some(probation) = &mut self.probation else { return };
        if version.digest() != self.current.digest() {
            self.fallback = self.fallback.take().or_else(|| self.current.with_code_of(version));
        } else if probation.succeeded() == Verdict::Keep || self.fallback.is_none() {
            self.probation = None;
            self.fallback = None;
        }
    }

    /// Hears of a failure of the current version, and gives that version if it has been rolled back.
    pub fn failed(&mut self, reason: Reason, would_give_up: bool) -> Option<V> {
        let verdict = self.probation.as_mut()?.failed(reason, would_give_up);
        if verdict != Verdict::RollBack || !self.current.settings().rollback {
            return None;
        }
        let failed = std::mem::replace(&mut self.current, self.fallback.take()?);
        self.probation = None;
        self.barred = failed.digest().map(str::to_owned);
        self.deployment += 1;
        Some(failed)
    }
}
