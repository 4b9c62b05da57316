//! What an iteration reads of its state, as it goes into a recording.

use std::num::NonZeroU64;

use super::recorder::Notes;
use crate::scenario::{Data, Fault, FaultKind};
use crate::state::Error;

/// What a key is taken to cost beside its text.
const KEY_BYTES: usize = 32;

impl Notes {
    pub fn state_read(&mut self, key: String, value: Option<&[u8]>) {
        if !self.settled_keys.contains(&key) && self.make_room(KEY_BYTES + key.len() + value.map_or(0, <[u8]>::len)) {
            self.settled_keys.insert(key.clone());
            match value {
                Some(value) => _ = self.scenario.state.insert(key, Data(value.to_vec())),
                None => _ = self.absent_keys.insert(key),
            }
        }
    }

    pub fn state_listed(&mut self, keys: &[String]) {
        if self.make_room(keys.iter().map(|key| KEY_BYTES + key.len()).sum()) {
            let stored = keys.iter().filter(|key| !self.settled_keys.contains(*key));
            self.listed_keys.get_or_insert_default().extend(stored.cloned());
        }
    }

    pub fn state_written(&mut self, key: &str) {
        if !self.settled_keys.contains(key) && self.make_room(KEY_BYTES + key.len()) {
            self.settled_keys.insert(key.to_owned());
        }
    }

    /// Until it ends, the call counts as unanswered. Only the first fault is kept, since all later calls repeat it.
    pub fn begin_state_call(&mut self) {
        self.state_calls += 1;
        if self.scenario.fault.is_empty() {
            let (iteration, call) = (Some(NonZeroU64::MIN), NonZeroU64::new(self.state_calls));
            self.scenario.fault.push(Fault {
                kind: FaultKind::StateSilence,
                iteration,
                call,
                after: None,
                message: None,
            });
        }
    }

    pub fn end_state_call(&mut self, error: Option<&Error>) {
        let Some(unanswered) = self.scenario.fault.pop_if(|fault| fault.kind == FaultKind::StateSilence) else {
            return;
        };
        let (kind, message) = match error {
            None | Some(Error::TooLarge(_) | Error::NoStore) => return,
            Some(Error::Conflict(key)) => (FaultKind::Conflict, key.clone()),
            Some(error) => (FaultKind::StateUnavailable, error.to_string()),
        };
        self.scenario.fault.push(Fault { kind, message: Some(message), ..unanswered });
    }
}
