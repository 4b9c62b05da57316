//! The `state` interface.

use std::sync::atomic::Ordering::Relaxed;

use super::Sandbox;
use super::bindings::wasm_iterate::plugin::state::{self as wit, Host};
use crate::clock::Moment;
use crate::event::EventKind;
use crate::policy::blame::{Evidence, Incident};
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
        self.clock.touch_lately();
        self.staged().await?.commit().await?;
        self.clock.touch_lately();
        Ok(())
    }
}

impl Sandbox {
    async fn staged(&mut self) -> Result<&mut Staged, Error> {
        let (resources, name) = (&self.grants.resources, &self.grants.settings.name);
        let Some(store) = &resources.store else {
            self.grants.deny(&self.clock, Error::NoStore.to_string());
            return Err(Error::NoStore);
        };
        let staged = self
            .state
            .get_or_insert_with(|| Box::new(Staged::new(store.clone(), name.clone(), *resources.read_plan.lock())));
        if !resources.store_announced.load(Relaxed) {
            let start = if staged.keys("", None, 1).await?.is_empty() {
                "starts empty"
            } else {
                "carries on from what is stored"
            };
            if !resources.store_announced.swap(true, Relaxed) {
                self.clock.events().emit(EventKind::info(format!("state lives in {}, and {start}", store.location())));
            }
        }
        Ok(staged)
    }
}

/// Commits after a success. False means that staged writes were lost.
pub async fn end_iteration(staged: &mut Staged, evidence: &mut Evidence) -> bool {
    evidence.incidents.extend(staged.silence(Moment::now()).map(|outage| Incident::Outage(outage.to_string())));
    let stored = if evidence.judge().is_ok() { staged.commit().await } else { staged.finish_commit().await };
    evidence.incidents.push(match stored {
        Ok(()) => return !staged.has_writes(),
        Err(error @ Error::Conflict(_)) => Incident::Conflict(error.to_string()),
        Err(error) => Incident::StateLost(error.to_string()),
    });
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
