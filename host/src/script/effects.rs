//! What a plugin does to the world, and the points before and after each such effect at which it can be killed.

use std::collections::{BTreeMap, BTreeSet};

use super::{Script, abridged};
use crate::scenario::Data;

#[derive(Default)]
pub struct CallLog {
    /// Each with its body. These two are kept only if the scenario expects something of them.
    pub requests: Vec<(String, Data)>,
    pub queries: Vec<String>,
    /// How often each effect that is not safe to repeat has happened.
    pub effects: BTreeMap<String, u64>,
    /// How many points have been passed.
    pub points: usize,
    /// The one at which the handler was killed.
    pub killed: Option<String>,
    idempotency_keys: BTreeSet<(String, Vec<u8>)>,
    has_work_to_commit: bool,
}

impl CallLog {
    pub(super) fn begin_iteration(&mut self) {
        self.has_work_to_commit = false;
    }
}

impl Script {
    /// Runs an effect between its two points. A kill at either means that it never returns.
    pub async fn effect<T>(&self, what: &str, work: impl Future<Output = T>) -> T {
        self.wait_at_point("before", what).await;
        let outcome = work.await;
        self.wait_at_point("after", what).await;
        outcome
    }

    async fn wait_at_point(&self, when: &str, what: &str) {
        if self.kills_at_point(when, what) {
            std::future::pending().await
        }
    }

    /// Passes a point, and says whether the handler has been killed by now.
    pub fn kills_at_point(&self, when: &str, what: &str) -> bool {
        let progress = &mut *self.progress.lock();
        if !progress.is_killed {
            if self.options.kill_at == Some(progress.call_log.points) {
                progress.call_log.killed =
                    Some(format!("{when} {} in iteration {}", abridged(what), progress.iteration));
                progress.is_killed = true;
                self.interrupted.notify_waiters();
            }
            progress.call_log.points += 1;
            progress.call_log.has_work_to_commit = true;
        }
        progress.is_killed
    }

    /// The last point of an iteration that has done anything: it has returned, and its state is yet to be committed.
    pub fn kills_at_end(&self) -> bool {
        let has_work_to_commit = self.progress.lock().call_log.has_work_to_commit;
        has_work_to_commit && self.kills_at_point("before", "the commit at its end")
    }

    pub fn note_state_write(&self) {
        self.progress.lock().call_log.has_work_to_commit = true;
    }

    pub fn is_killed(&self) -> bool {
        self.progress.lock().is_killed
    }

    pub async fn until_killed(&self) {
        self.until(|progress| progress.is_killed).await;
    }

    /// Counts an effect, unless it has happened under this key before.
    pub fn count_effect(&self, what: String, idempotency_key: Option<&[u8]>) {
        let call_log = &mut self.progress.lock().call_log;
        if idempotency_key.is_none_or(|key| call_log.idempotency_keys.insert((what.clone(), key.to_vec()))) {
            *call_log.effects.entry(what).or_default() += 1;
        }
    }

    pub fn note_request(&self, request: String, body: Data) {
        if self.scenario.expect.requests.is_some() {
            self.progress.lock().call_log.requests.push((request, body));
        }
    }

    pub fn note_query(&self, query: String) {
        if self.scenario.expect.queries.is_some() {
            self.progress.lock().call_log.queries.push(query);
        }
    }

    pub fn take_call_log(&self) -> CallLog {
        std::mem::take(&mut self.progress.lock().call_log)
    }
}
