//! From a source to checked, compiled code.

use std::hash::{Hash, Hasher};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::artifact::Artifact;
use super::cache::Cache;
use super::code::{Code, FreshTurns};
use super::compiler::{CompileJob, Compiler};
use super::demand::{Demand, HostLanes};
use super::oci;
use super::program::Program;
use crate::binary::Binary;
use crate::config::{HostSettings, Source, TrustedKey};
use crate::error::Unreachable;
use crate::event::{Emitter, EventKind, Level};
use crate::text::Exact;

/// A plugin of this size takes long enough to compile that the log should say so.
const SLOW_TO_COMPILE: usize = 2 << 20;
const FIRST_REMINDER: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Loader {
    cache: Cache,
    keys: Vec<TrustedKey>,
    events: Emitter,
    fresh_turns: FreshTurns,
    pub compiler: Compiler,
    /// For code that will be replaced at the next save. It is neither optimised nor cached.
    pub compiles_quickly: bool,
}

/// How a load should behave toward the rest of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadPriority {
    /// It shows its progress, if there is a terminal.
    SomeoneWaits,
    Normal,
    /// Loops are running, and compiling must not take their processors.
    Unhurried,
}

impl Loader {
    pub fn new(host: &HostSettings, events: Emitter) -> Self {
        Self {
            cache: Cache::new(host.cache_path()),
            keys: host.trusted_key.clone(),
            events,
            fresh_turns: FreshTurns::default(),
            compiler: Compiler::InProcess,
            compiles_quickly: false,
        }
    }

    /// Makes lanes with fresh instances take turns from now on, if they have to.
    pub fn make_room_for(&self, lanes: HostLanes) {
        if let Some(at_once) = lanes.fresh_at_once
            && self.fresh_turns.set(Arc::new(Semaphore::new(at_once as usize))).is_ok()
        {
            self.events.emit(EventKind::info(format!(
                "the kernel's limits leave room for {at_once} fresh instances at once, so {} lanes take turns",
                lanes.all.fresh
            )));
        }
    }

    /// Gets a plugin's bytes, and checks their signature.
    pub async fn fetch(&self, source: &Source, priority: LoadPriority) -> anyhow::Result<Arc<Binary>> {
        let binary = match source.clone() {
            Source::File(path) => spawn_blocking(move || Binary::read(&path)).await??,
            Source::Registry(reference) => {
                oci::pull(&reference, &self.cache, priority == LoadPriority::SomeoneWaits).await?
            }
        };
        self.verify(binary).await
    }

    /// Like [`Self::fetch`], but while a registry is away, a tag means what it last did.
    pub async fn fetch_or_recall(&self, source: &Source, priority: LoadPriority) -> anyhow::Result<Arc<Binary>> {
        let (reference, away) = match (source, self.fetch(source, priority).await) {
            (Source::Registry(reference), Err(error)) if error.is::<Unreachable>() && reference.digest().is_none() => {
                (reference, error)
            }
            (_, outcome) => return outcome,
        };
        let Some(last) = oci::last_pulled(reference, &self.cache).await else { return Err(away) };
        let binary = self.fetch(&Source::Registry(last), priority).await?;
        self.events.emit(EventKind::warning(format!("{source} starts as it was last pulled, because {away}")));
        Ok(binary)
    }

    /// Makes this what its tag means while the registry is away. It is for code that has been verified and loaded.
    pub async fn remember_pull(&self, source: &Source, binary: &Binary) {
        if let (Source::Registry(reference), Some(digest)) = (source, &binary.pulled_as) {
            oci::remember_pull(reference, digest, &self.cache).await;
        }
    }

    pub async fn verify(&self, binary: Binary) -> anyhow::Result<Arc<Binary>> {
        let keys = self.keys.clone();
        spawn_blocking(move || binary.verify(&keys).map(|()| Arc::new(binary))).await?
    }

    /// Dropping the future withdraws a compilation, where the compiler allows.
    pub async fn compile(
        &self,
        source: &Source,
        binary: Arc<Binary>,
        demand: Demand,
        priority: LoadPriority,
    ) -> anyhow::Result<Arc<Code>> {
        let demand = Demand { unoptimised: self.compiles_quickly, ..demand };
        let (engine, is_component) = (demand.options().engine()?, binary.is_component()?);
        let mut key = Key(binary.digest.clone().into_bytes());
        engine.precompile_compatibility_hash().hash(&mut key);
        let cache = self.cache.clone();
        let (cached, key) = spawn_blocking(move || (cache.open_code(&key.0), key)).await?;
        let job =
            CompileJob { options: demand.options(), is_component, is_unhurried: priority == LoadPriority::Unhurried };
        let artifact = match cached {
            Some(file) => Artifact::Cached(file),
            None => Artifact::New(self.compile_in_view(source, binary.clone(), job, priority).await?),
        };

        let (this, source) = (self.clone(), source.clone());
        spawn_blocking(move || {
            if let Artifact::New(code) = &artifact
                && !demand.unoptimised
                && let Err(error) = this.cache.put_code(&key.0, code)
            {
                this.events.emit(EventKind::info(format!(
                    "cannot cache the compiled plugin, so each start compiles it again: {error}; set cache-dir to a \
                     writable folder"
                )));
            }
            let program = Program::link(&engine, &artifact, is_component)?;
            Ok(Arc::new(Code::new(&source, binary, program, &artifact, demand, this.fresh_turns)))
        })
        .await?
    }

    /// Compiles, and shows on the terminal or in the log that it does.
    async fn compile_in_view(
        &self,
        source: &Source,
        binary: Arc<Binary>,
        job: CompileJob,
        priority: LoadPriority,
    ) -> anyhow::Result<Vec<u8>> {
        let message = format!("compiling {source}");
        let spinner =
            if priority == LoadPriority::SomeoneWaits { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        let spinner = spinner.with_finish(ProgressFinish::AndClear);
        if spinner.is_hidden() {
            let level = if binary.bytes.len() > SLOW_TO_COMPILE { Level::Info } else { Level::Debug };
            self.events.emit(EventKind::Notice { level, message });
        } else {
            spinner.set_style(ProgressStyle::with_template("{spinner} {msg} ({elapsed})")?);
            spinner.set_message(crate::text::Escaped(&message).to_string());
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        let (mut compiled, mut waited) = (pin!(self.compiler.compile(binary, job)), Duration::ZERO);
        loop {
            // Each reminder comes as long after the last as that came after the start.
            let wait = waited.max(FIRST_REMINDER);
            waited += wait;
            match tokio::time::timeout(wait, &mut compiled).await {
                Ok(compiled) => return compiled,
                Err(_) if spinner.is_hidden() => {
                    self.events.emit(EventKind::info(format!("still working on {source} after {}", Exact(waited))));
                }
                Err(_) => {}
            }
        }
    }
}

/// Collects what is hashed into it.
struct Key(Vec<u8>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}
