//! The `state` interface.

use std::sync::atomic::Ordering::Relaxed;

use super::Sandbox;
use super::bindings::wasm_iterate::plugin::state::{self as wit, Host};
use crate::clock::Moment;
use crate::event::EventKind;
use crate::outcome::{Failure, Outcome, Reason};
use crate::state::{Error, Staged};

impl Host for Sandbox {
    async fn get(&mut self, key: String) -> Result<Option<Vec<u8>>, wit::Error> {
        Ok(self.staged().await?.get(key).await?)
    }

    async fn keys(&mut self, prefix: String, after: Option<String>, limit: u32) -> Result<Vec<String>, wit::Error> {
        Ok(self.staged().await?.keys(&prefix, after.as_deref(), limit).await?)
    }

    async fn set(&mut self, key: String, value: Vec<u8>) -> Result<(), wit::Error> {
        Ok(self.staged().await?.write(key, Some(value))?)
    }

    async fn delete(&mut self, key: String) -> Result<(), wit::Error> {
        Ok(self.staged().await?.write(key, None)?)
    }

    async fn checkpoint(&mut self) -> Result<(), wit::Error> {
        self.watch.touch_lately();
        self.staged().await?.commit().await?;
        self.watch.touch_lately();
        Ok(())
    }
}

impl Sandbox {
    async fn staged(&mut self) -> Result<&mut Staged, Error> {
        let (belongings, name) = (&self.grants.belongings, &self.grants.settings.name);
        let Some(store) = &belongings.store else {
            self.grants.deny(&self.watch, Error::NoStore.to_string());
            return Err(Error::NoStore);
        };
        let staged = self
            .state
            .get_or_insert_with(|| Box::new(Staged::new(store.clone(), name.clone(), *belongings.read_plan.lock())));
        if !belongings.store_announced.load(Relaxed) {
            let start = if staged.keys("", None, 1).await?.is_empty() {
                "starts empty"
            } else {
                "carries on from what is stored"
            };
            if !belongings.store_announced.swap(true, Relaxed) {
                self.watch.events().emit(EventKind::info(format!("state lives in {}, and {start}", store.location())));
            }
        }
        Ok(staged)
    }
}

/// Commits after a success. False means that staged writes were lost.
pub async fn settle(staged: &mut Staged, outcome: &mut Outcome) -> bool {
    // An iteration that ran out of time while the store kept it waiting is not to blame.
    if let Err(failure @ Failure { reason: Reason::Watchdog | Reason::Deadline, .. }) = outcome
        && let Some(outage) = staged.silence(Moment::now())
    {
        *failure = Failure::new(Reason::Unavailable, format!("{outage}, and the iteration was {}", failure.message));
    }
    let stored = if outcome.is_ok() { staged.commit().await } else { staged.finish_commit().await };
    let Err(error) = stored else { return !staged.has_writes() };
    // A plugin that panics or gives up over a conflict is no more to blame than one that returns it.
    let is_own_doing =
        |failure: &Failure| matches!(failure.reason, Reason::Error | Reason::Fatal | Reason::Trap | Reason::TooFast);
    if outcome.as_ref().err().is_none_or(is_own_doing) {
        let reason = if matches!(error, Error::Conflict(_)) { Reason::Conflict } else { Reason::Unavailable };
        *outcome = Err(Failure::new(reason, error.to_string()));
    }
    false
}

impl From<Error> for wit::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::TooLarge(why) => Self::TooLarge(why),
            Error::Conflict(_) => Self::Conflict,
            Error::Unavailable(_) | Error::NewerFormat { .. } => Self::Unavailable(error.to_string()),
            Error::NoStore => Self::Other(error.to_string()),
        }
    }
}
