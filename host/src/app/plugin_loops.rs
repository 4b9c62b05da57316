//! Loops whose handlers are plugins: making one, and giving it a new version.

use std::path::Path;
use std::sync::Arc;

use super::prepare::{Compilations, LoopRequest, Prepared};
use super::{Host, sampler};
use crate::capability::Grants;
use crate::config::{LoopConfig, LoopSettings, Source};
use crate::error::Error;
use crate::lifecycle::SavedLoopState;
use crate::observe::Tail;
use crate::plugin::{HostLanes, LoadPriority};
use crate::registry::{PluginLoop, RegisteredLoop};
use crate::supervisor::Loop;

impl Host {
    /// A loop whose handler is the plugin at a path or an `oci://` reference.
    pub async fn plugin(&self, source: impl AsRef<Path>, settings: LoopSettings) -> Result<Loop, Error> {
        Error::refuse(settings.problems())?;
        let shown = source.as_ref().display();
        let source = Source::from_argument(source.as_ref()).map_err(|problem| Error::plugin(&shown, problem))?;
        let (lanes, request) = (HostLanes::of([&settings]), LoopRequest::new(LoopConfig { source, settings }));
        let prepared =
            self.preparer.prepare(vec![request], lanes, LoadPriority::Normal, &mut Compilations::default()).await;
        let prepared = prepared.into_iter().next().unwrap_or_else(|| Err(Error::plugin(shown, "it was not loaded")))?;
        let _listening = self.wake_sources.prepare([&*prepared.plugin.grants].into_iter()).await;
        // A program has no command to end a pause that it does not know of.
        let memory = SavedLoopState { paused: false, ..prepared.memory };
        Ok(Loop::new(&self.register_plugin(Prepared { memory, ..prepared })?.running))
    }

    pub(super) fn register_plugin(
        &self,
        Prepared { source, plugin, memory, is_source_barred }: Prepared,
    ) -> Result<Arc<RegisteredLoop>, Error> {
        let (grants, tail) = (plugin.grants.clone(), Arc::<Tail>::default());
        let is_read = self.settings().listen.is_some() || self.preparer.journal.is_kept_for(&grants.settings);
        let registered =
            self.register(plugin, grants.trust.clone(), is_read.then(|| tail.clone()), |registered, driver| {
                RegisteredLoop {
                    plugin: Some(PluginLoop { driver, source: source.into(), tail, waking: None.into() }),
                    ..registered
                }
            })?;
        registered.notices.set_source_barred(is_source_barred);
        registered.running.recall(memory);
        sampler::start(&self.context, &grants, &registered.running);
        self.follow_wake_sources(&registered, &grants);
        Ok(registered)
    }

    /// Puts a version in force, and says whether it differs from the one before.
    pub(super) fn deploy(&self, registered: &RegisteredLoop, prepared: Prepared) -> bool {
        let Prepared { source, plugin, is_source_barred, .. } = prepared;
        registered.notices.set_source_barred(is_source_barred);
        let Some(plugin_loop) = &registered.plugin else { return false };
        let old = plugin_loop.driver.handler();
        let has_new_grants = !Arc::ptr_eq(&old.grants, &plugin.grants);
        if has_new_grants {
            registered.heartbeat.configure(&plugin.grants.settings, plugin.grants.trust.clone());
            sampler::start(&self.context, &plugin.grants, &registered.running);
            self.follow_wake_sources(registered, &plugin.grants);
        }
        let differs = has_new_grants || old.code.digest != plugin.code.digest;
        *plugin_loop.source.write() = source;
        let may_have_missed_wake_up = has_new_grants && !plugin.grants.settings.wake_on.is_empty();
        plugin_loop.driver.deploy(plugin);
        if may_have_missed_wake_up {
            registered.running.wake();
        }
        differs
    }

    fn follow_wake_sources(&self, registered: &RegisteredLoop, grants: &Grants) {
        let Some(plugin_loop) = &registered.plugin else { return };
        let running = registered.running.clone();
        *plugin_loop.waking.lock() = self.wake_sources.forward(grants, move || running.wake());
    }
}
