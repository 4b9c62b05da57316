//! The library's entry point.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use crate::background::Background;
use crate::clock::{Moment, WallClock};
use crate::config::{HostSettings, LoopSettings};
use crate::error::Error;
use crate::event::Emitter;
use crate::fleet::{Fleet, LocalFleet};
use crate::lifecycle::Command;
use crate::observe::{Heartbeat, NoticeLog, Tail, Tracing};
use crate::outcome::Outcome;
use crate::registry::{LoopRegistry, RegisteredLoop};
use crate::supervisor::{Driver, Handler, HostContext, Iteration, Loop, Native, Running};
use crate::tls::Trust;

/// Once a drain's time is up, how long stopped iterations get to cancel their queries and finish a commit.
pub const CLEAN_UP: Duration = Duration::from_millis(1500);

/// Makes loops, and holds what they share: the fleet, the state store and the compile cache.
///
/// Loops run on the Tokio runtime that the host was made in, and report through [`tracing`] under
/// the target `wasm_iterate`.
pub struct Host {
    pub(crate) context: Arc<HostContext>,
    pub(crate) events: Emitter,
    pub(crate) registry: Arc<LoopRegistry>,
    /// On what concerns no one loop.
    pub(crate) notices: Arc<NoticeLog>,
    #[cfg(feature = "plugins")]
    pub(crate) preparer: super::prepare::Preparer,
    #[cfg(feature = "plugins")]
    pub(crate) wake_sources: crate::wake::WakeSources,
}

impl Host {
    /// Makes a host on the current Tokio runtime, which needs its I/O and time drivers.
    pub fn new(settings: HostSettings) -> Result<Self, Error> {
        let runtime = Handle::try_current().map_err(|_| Error::NoRuntime)?;
        Self::assemble(settings, Emitter::default().with_sink(Arc::new(Tracing)), runtime)
    }

    /// A loop whose handler is an async closure. Lanes call it concurrently.
    ///
    /// A native handler can be stopped only at an `.await`, where its future is dropped. One that
    /// blocks or spins keeps its thread until it returns, and only then fails for the deadline that it
    /// missed. Tasks that it spawns are not stopped. Code that must be stoppable anywhere belongs in a
    /// plugin, and settings that only a plugin can obey, such as grants and `max-memory`, are refused.
    pub fn native<F, Work>(&self, settings: LoopSettings, handler: F) -> Result<Loop, Error>
    where
        F: Fn(Iteration) -> Work + Send + Sync + 'static,
        Work: Future<Output = Outcome> + Send,
    {
        Error::refuse(settings.problems())?;
        Error::refuse(settings.problems_without_plugin())?;
        let trust = Trust::new(settings.ca_file.as_deref()).map_err(|error| Error::setting("ca-file", error))?;
        let settings = Arc::new(settings);
        let registered =
            self.register(Native { settings: settings.clone(), closure: handler }, trust, None, |registered, _| {
                registered
            })?;
        #[cfg(feature = "plugins")]
        if self.preparer.journal.is_kept_for(&settings) {
            let (journal, running) = (self.preparer.journal.clone(), registered.running.clone());
            self.context.background.spawn(async move {
                let memory = journal.recall(Some(&settings.name)).await.remove(&settings.name).unwrap_or_default();
                running.recall(crate::lifecycle::SavedLoopState { paused: false, ..memory });
            });
        }
        Ok(Loop::new(&registered.running))
    }

    /// Drains the loops that still run, within `graceful-shutdown-timeout`. Then it sends the last heartbeats, leaves
    /// the fleet, and stops the background tasks.
    pub async fn shutdown(self) {
        let (cutoff, loops) =
            (Moment::now().limited_by(self.settings().graceful_shutdown_timeout), self.registry.all());
        loops.iter().for_each(|one| one.running.command(Command::Drain(cutoff)));
        for one in &loops {
            tokio::select! {
                _ = one.running.ended() => {}
                () = (cutoff + CLEAN_UP).reached() => {}
            }
        }
        self.context.background.shut_down().await;
    }

    /// Lanes run on `lanes`, and background tasks on the current runtime.
    fn assemble(settings: HostSettings, events: Emitter, lanes: Handle) -> Result<Self, Error> {
        Error::refuse(settings.problems())?;
        let (settings, background) = (Arc::new(settings), Background::new(Handle::current()));
        let fleet: Arc<dyn Fleet> = match &settings.redis {
            #[cfg(feature = "plugins")]
            None if let Some(url) = settings.state_store.clone().filter(|_| settings.has_shared_store()) => {
                Arc::new(crate::fleet::postgres::PostgresFleet::new(url, &settings, events.clone(), background.clone()))
            }
            #[cfg(not(feature = "plugins"))]
            None if settings.has_shared_store() => {
                return Err(Error::setting(
                    "state-store",
                    "this build lacks it; turn on the crate's feature `plugins`",
                ));
            }
            None => Arc::new(LocalFleet::default()),
            #[cfg(feature = "redis")]
            Some(url) => {
                crate::fleet::redis::validate_url(url).map_err(|error| Error::setting("redis", error))?;
                Arc::new(crate::fleet::redis::RedisFleet::new(
                    url.clone(),
                    &settings,
                    events.clone(),
                    background.clone(),
                ))
            }
            #[cfg(not(feature = "redis"))]
            Some(_) => return Err(Error::setting("redis", "this build lacks it; turn on the crate's feature `redis`")),
        };
        Ok(Self {
            #[cfg(feature = "plugins")]
            preparer: super::prepare::Preparer::new(settings.clone(), events.clone(), background.clone())?,
            #[cfg(feature = "plugins")]
            wake_sources: crate::wake::WakeSources::new(background.clone(), events.clone()),
            context: Arc::new(HostContext {
                settings,
                fleet,
                runtime: lanes,
                background,
                wall_clock: WallClock::System,
                member_number: Box::new(crate::digest::unique_number),
            }),
            registry: Arc::default(),
            notices: Arc::default(),
            events,
        })
    }

    /// Like [`Self::assemble`], in the command's own executable.
    #[cfg(feature = "cli")]
    pub(crate) fn for_command(settings: HostSettings, events: Emitter, lanes: Handle) -> Result<Self, Error> {
        let mut host = Self::assemble(settings, events, lanes)?;
        host.preparer.loader.compiler = crate::plugin::compiler::Compiler::child(host.settings());
        Ok(host)
    }

    pub(crate) fn settings(&self) -> &HostSettings {
        &self.context.settings
    }

    /// Makes a loop that has not started. `complete` adds what only its kind of handler has.
    pub(super) fn register<H: Handler>(
        &self,
        handler: H,
        trust: Trust,
        tail: Option<Arc<Tail>>,
        complete: impl FnOnce(RegisteredLoop, Arc<Driver<H>>) -> RegisteredLoop,
    ) -> Result<Arc<RegisteredLoop>, Error> {
        let name = handler.settings().name.clone();
        let events = self.events.for_loop(&name);
        let heartbeat = Heartbeat::new(events.clone(), self.context.background.clone());
        heartbeat.configure(handler.settings(), trust);
        #[cfg(feature = "plugins")]
        let journal = self.preparer.journal.for_loop(&name, tail.clone().unwrap_or_default());
        #[cfg(not(feature = "plugins"))]
        let journal = Box::new(crate::supervisor::journal::NoJournal);
        let events = tail.into_iter().fold(events.with_sink(heartbeat.clone()), |events, tail| events.with_sink(tail));
        let notices = Arc::<NoticeLog>::default();
        let events = if self.settings().listen.is_some() { events.with_sink(notices.clone()) } else { events };
        self.registry.add(|observer| {
            let driver = Driver::new(self.context.clone(), events, handler, journal, observer);
            let registered = RegisteredLoop {
                name,
                running: Running::of(&driver),
                heartbeat,
                notices,
                #[cfg(feature = "plugins")]
                plugin: None,
            };
            complete(registered, driver)
        })
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("settings", self.settings()).finish_non_exhaustive()
    }
}
