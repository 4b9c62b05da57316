//! A scenario's state, in memory, with the trouble that the scenario gives it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use async_trait::async_trait;

use super::Script;
use crate::scenario::FaultKind;
use crate::state::{Commit, Error, Expected, IterationStore, StateReader, fingerprint, in_time};

const LOCATION: &str = "the scenario";

pub struct ScriptedState(pub Arc<Script>);

impl Script {
    pub fn count_state_call(&self) {
        self.progress.lock().state_calls += 1;
    }

    pub fn state(&self) -> BTreeMap<String, Vec<u8>> {
        self.progress.lock().state.clone()
    }

    async fn meet_state_fault(&self, commit: Option<&Commit>) -> Result<(), Error> {
        let (iteration, calls) = {
            let progress = self.progress.lock();
            (progress.iteration, progress.state_calls)
        };
        let faults =
            self.scenario.fault.iter().filter(|fault| fault.iteration.is_none_or(|only| only.get() == iteration));
        for fault in faults.filter(|fault| fault.call.is_none_or(|first| first.get() <= calls)) {
            let message = |default: &str| fault.message.clone().unwrap_or(default.into());
            match fault.kind {
                FaultKind::Conflict if fault.call.is_some() || commit.is_some() => {
                    let written = commit.and_then(|commit| commit.writes.keys().next());
                    return Err(Error::Conflict(message(written.map_or("", String::as_str))));
                }
                FaultKind::StateUnavailable => return Err(Error::Unavailable(message("the state cannot be reached"))),
                FaultKind::StateSilence => return in_time(LOCATION, std::future::pending()).await,
                FaultKind::Conflict | FaultKind::Stop => {}
            }
        }
        Ok(())
    }
}

#[async_trait]
impl StateReader for ScriptedState {
    async fn get(&self, _: &str, key: &str, expected: Expected) -> Result<Option<Vec<u8>>, Error> {
        let script = &self.0;
        script.meet_state_fault(None).await?;
        if let Some(recorded) = script.scenario.recorded.as_ref().filter(|_| script.options.is_replay) {
            let is_known = script.scenario.state.contains_key(key) || recorded.absent_keys.contains(key);
            if !is_known && !script.progress.lock().written_keys.contains(key) {
                let read: Vec<_> = script.scenario.state.keys().chain(&recorded.absent_keys).collect();
                return script.halt(format!("the state key {key:?}"), format!("only {read:?}")).await;
            }
        }
        let state = &script.progress.lock().state;
        check(state, &expected).map(|()| state.get(key).cloned())
    }

    async fn keys_from(&self, _: &str, start: &str, limit: u32) -> Result<Vec<String>, Error> {
        let script = &self.0;
        script.meet_state_fault(None).await?;
        if script.options.is_replay
            && script.scenario.recorded.as_ref().is_some_and(|recorded| recorded.listed_keys.is_none())
        {
            return script.halt("a listing of the state's keys".into(), "no listing").await;
        }
        let state = &script.progress.lock().state;
        let from_start = state.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        Ok(from_start.take(limit as usize).map(|(key, _)| key.clone()).collect())
    }
}

#[async_trait]
impl IterationStore for ScriptedState {
    fn location(&self) -> String {
        LOCATION.into()
    }

    /// Only to keep very many reads cheap. It sees what other lanes commit, which the commit of its own then finds.
    async fn snapshot(&self, waits: bool) -> Option<Arc<dyn StateReader>> {
        waits.then(|| Arc::new(Self(self.0.clone())) as _)
    }

    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        self.0.meet_state_fault(Some(&commit)).await?;
        let progress = &mut *self.0.progress.lock();
        check(&progress.state, &commit.expected)?;
        for (key, value) in commit.writes {
            progress.written_keys.insert(key.clone());
            match value {
                Some(value) => progress.state.insert(key, value),
                None => progress.state.remove(&key),
            };
        }
        Ok(())
    }
}

fn check(state: &BTreeMap<String, Vec<u8>>, expected: &Expected) -> Result<(), Error> {
    let changed = expected.iter().find(|(key, hash)| fingerprint(state.get(key).map(Vec::as_slice)) != *hash);
    changed.map_or(Ok(()), |(key, _)| Err(Error::Conflict(key.clone())))
}
