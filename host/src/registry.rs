//! A host's loops by name, for the command and the library alike.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use tokio::sync::watch;

use crate::clock::Moment;
use crate::error::Error;
use crate::lifecycle::{Command, Stage};
use crate::observe::{Heartbeat, NoticeLog};
use crate::supervisor::Running;

/// A loop stays here until it is disposable: removed or disowned, and not active.
#[derive(Default)]
pub struct LoopRegistry {
    loops: RwLock<BTreeMap<String, Arc<RegisteredLoop>>>,
    activity: watch::Sender<HostActivity>,
}

pub struct RegisteredLoop {
    pub name: String,
    pub running: Running,
    pub heartbeat: Arc<Heartbeat>,
    pub notices: Arc<NoticeLog>,
    #[cfg(feature = "plugins")]
    pub plugin: Option<PluginLoop>,
}

/// What a loop has only if its handler is a plugin.
#[cfg(feature = "plugins")]
pub struct PluginLoop {
    pub driver: Arc<crate::supervisor::Driver<crate::plugin::Plugin>>,
    pub source: RwLock<crate::config::Source>,
    pub tail: Arc<crate::observe::Tail>,
    /// Dropping it ends the wake-ups of `wake-on`.
    pub waking: parking_lot::Mutex<Option<tokio_util::sync::DropGuard>>,
}

#[derive(Clone, Debug, Default)]
pub struct HostActivity {
    /// Loops that have started, and have not ended.
    pub active: usize,
    /// The first loop that gave up with `on-give-up = "exit"`.
    pub exit_wanted_by: Option<String>,
}

impl LoopRegistry {
    /// Adds the loop that `make` builds around an observer of its stage. One that has ended gives up its name.
    pub fn add(
        self: &Arc<Self>,
        make: impl FnOnce(Box<dyn Fn(&Stage, &Stage) + Send + Sync>) -> RegisteredLoop,
    ) -> Result<Arc<RegisteredLoop>, Error> {
        let registry = Arc::downgrade(self);
        let new = Arc::new_cyclic(|this: &Weak<RegisteredLoop>| {
            let this = this.clone();
            make(Box::new(move |before, after| {
                if let (Some(registry), Some(this)) = (registry.upgrade(), this.upgrade()) {
                    registry.observe(&this, before, after);
                }
            }))
        });
        let mut loops = self.loops.write();
        if loops.get(&new.name).is_some_and(|holder| !holder.running.has_ended()) {
            return Err(Error::NameTaken(new.name.clone()));
        }
        let replaced = loops.insert(new.name.clone(), new.clone());
        drop(loops);
        if let Some(replaced) = replaced {
            // It might have given up, and be resumed beside its successor.
            replaced.running.command(Command::Drain(Moment::NEVER));
        }
        Ok(new)
    }

    pub fn get(&self, name: &str) -> Option<Arc<RegisteredLoop>> {
        self.loops.read().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<RegisteredLoop>> {
        self.loops.read().values().cloned().collect()
    }

    /// The loop, if there is exactly one.
    pub fn only(&self) -> Option<Arc<RegisteredLoop>> {
        let loops = self.loops.read();
        loops.values().next().filter(|_| loops.len() == 1).cloned()
    }

    pub fn activity(&self) -> watch::Receiver<HostActivity> {
        self.activity.subscribe()
    }

    fn observe(&self, this: &Arc<RegisteredLoop>, before: &Stage, after: &Stage) {
        match (before.is_disposable, after.is_disposable) {
            (false, true) => {
                let mut loops = self.loops.write();
                if loops.get(&this.name).is_some_and(|holder| Arc::ptr_eq(holder, this)) {
                    loops.remove(&this.name);
                }
            }
            // It ended while the reload that brings it back was being prepared.
            (true, false) => drop(self.loops.write().insert(this.name.clone(), this.clone())),
            _ => {}
        }
        self.activity.send_modify(|activity| {
            activity.active = (activity.active + usize::from(after.is_active)).saturating_sub(before.is_active.into());
            if after.wants_exit {
                activity.exit_wanted_by.get_or_insert_with(|| this.name.clone());
            }
        });
    }
}

#[cfg(feature = "plugins")]
impl RegisteredLoop {
    /// The version that new iterations run.
    pub fn current_plugin(&self) -> Option<Arc<crate::plugin::Plugin>> {
        Some(self.plugin.as_ref()?.driver.handler())
    }
}

#[cfg(feature = "cli")]
impl RegisteredLoop {
    pub fn health(&self, now: jiff::Timestamp) -> crate::health::LoopHealth {
        crate::health::LoopHealth::new(now, self.running.status(), &self.notices.get())
    }
}
