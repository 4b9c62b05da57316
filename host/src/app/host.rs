//! The library's entry point.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use tokio::runtime::Handle;

use super::prepare::{Others, Prepared, Wanted};
use crate::background::Background;
use crate::config::{HostSettings, LoopConfig, LoopSettings, Source};
use crate::event::{Emitter, Sink};
use crate::fleet::{self, Alone, Fleet, Redis};
use crate::observe::{Heartbeat, Tracing};
use crate::outcome::Outcome;
use crate::plugin::{Loader, Plugin};
use crate::state::{self, StateStore};
use crate::supervisor::{Handler, Iteration, Loop, Native, Surroundings};
use crate::tls::Trust;

/// Makes loops, and holds what they share: the fleet, the state store and the compile cache.
///
/// Loops run on the Tokio runtime that the host was made in, and report through [`tracing`] under
/// the target `wasm_iterate`.
pub struct Host {
    pub(crate) surroundings: Arc<Surroundings>,
    pub(crate) events: Emitter,
    pub(crate) background: Background,
    pub(crate) loader: Loader,
    pub(crate) store: Option<Arc<dyn StateStore>>,
}

impl Host {
    /// Makes a host on the current Tokio runtime, which needs its I/O and time drivers.
    pub fn new(settings: HostSettings) -> anyhow::Result<Self> {
        let runtime = Handle::try_current().context("a Host must be made inside a Tokio runtime")?;
        Self::assemble(settings, Emitter::default().with_sink(Arc::new(Tracing)), runtime)
    }

    /// A loop whose handler is an async closure. Lanes call it concurrently.
    ///
    /// A native handler can be stopped only at an `.await`, where its future is dropped. One that
    /// blocks or spins keeps its thread until it returns, and only then fails for the deadline that it
    /// missed. Tasks that it spawns are not stopped. Code that must be stoppable anywhere belongs in a
    /// [plugin](Self::plugin), and so do the settings for grants, `fuel`, `max-memory` and `instance`.
    pub fn native<F, Work>(&self, settings: LoopSettings, handler: F) -> anyhow::Result<Loop>
    where
        F: Fn(Iteration) -> Work + Send + Sync + 'static,
        Work: Future<Output = Outcome> + Send,
    {
        refuse(settings.problems())?;
        let trust = Trust::new(settings.ca_file.as_deref())?;
        Ok(self.make_loop(settings, trust, Arc::new(Native(handler)), None).0)
    }

    /// A loop whose handler is the plugin at a path or an `oci://` reference.
    pub async fn plugin(&self, source: impl AsRef<Path>, settings: LoopSettings) -> anyhow::Result<Loop> {
        refuse(settings.problems())?;
        let source = Source::from_argument(source.as_ref()).map_err(|problem| anyhow!(problem))?;
        let others = Others { lanes: settings.lanes(), ..Others::default() };
        let mut prepared =
            self.prepare(&self.loader, vec![Wanted::new(LoopConfig { source, settings })], &others).await;
        Ok(self.plugin_loop(prepared.pop().context("the plugin was not prepared")??, None).0)
    }

    /// Sends the last heartbeats, leaves the fleet, and stops the background tasks. Stop the loops first.
    pub async fn shutdown(self) {
        self.background.shut_down().await;
    }

    /// Lanes run on `lanes`, and background tasks on the current runtime.
    pub(crate) fn assemble(settings: HostSettings, events: Emitter, lanes: Handle) -> anyhow::Result<Self> {
        refuse(settings.problems())?;
        let background = Background::new(Handle::current());
        let fleet: Arc<dyn Fleet> = match &settings.redis {
            None => Arc::new(Alone::default()),
            Some(url) => {
                fleet::validate_redis_url(url).context("redis")?;
                Arc::new(Redis::new(url.clone(), &settings, events.clone(), background.clone()))
            }
        };
        Ok(Self {
            loader: Loader::new(&settings, events.clone()),
            store: state::open(&settings)?,
            surroundings: Arc::new(Surroundings { host: settings, fleet, runtime: lanes }),
            events,
            background,
        })
    }

    pub(crate) fn settings(&self) -> &HostSettings {
        &self.surroundings.host
    }

    pub(super) fn plugin_loop(
        &self,
        Prepared { code, grants, .. }: Prepared,
        sink: Option<Arc<dyn Sink>>,
    ) -> (Loop, Arc<Plugin>, Arc<Heartbeat>) {
        let plugin = Arc::new(Plugin::new(code, grants.clone()));
        let (new_loop, heartbeat) = self.make_loop(grants.settings.clone(), grants.trust.clone(), plugin.clone(), sink);
        super::sampler::start(self, &grants, &new_loop.0);
        (new_loop, plugin, heartbeat)
    }

    fn make_loop(
        &self,
        settings: impl Into<Arc<LoopSettings>>,
        trust: Trust,
        handler: Arc<impl Handler>,
        sink: Option<Arc<dyn Sink>>,
    ) -> (Loop, Arc<Heartbeat>) {
        let settings = settings.into();
        let events = self.events.for_loop(&settings.name);
        let heartbeat = Heartbeat::new(events.clone(), self.background.clone());
        heartbeat.configure(&settings, trust);
        let events = sink.into_iter().fold(events.with_sink(heartbeat.clone()), Emitter::with_sink);
        (Loop::new(self.surroundings.clone(), events, settings, handler), heartbeat)
    }
}

fn refuse(problems: Vec<(&str, String)>) -> anyhow::Result<()> {
    match problems.into_iter().next() {
        Some((key, problem)) => bail!("{key}: {problem}"),
        None => Ok(()),
    }
}
