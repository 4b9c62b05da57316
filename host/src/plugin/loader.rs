//! From a source to checked, compiled code.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use indicatif::ProgressBar;
use tokio::task::spawn_blocking;
use wasmtime::Engine;

use super::binary::Binary;
use super::cache::Cache;
use super::code::{Code, Demand};
use super::oci;
use super::program::{Artifact, Program};
use crate::config::{HostSettings, Source, TrustedKey};
use crate::event::{Emitter, EventKind, Level};

/// A plugin of this size takes long enough to compile that the log should say so.
const SLOW_TO_COMPILE: usize = 2 << 20;

#[derive(Clone)]
pub struct Loader {
    cache: Cache,
    keys: Vec<TrustedKey>,
    events: Emitter,
}

/// How a load should behave toward the rest of the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Haste {
    /// It shows its progress, if there is a terminal.
    SomeoneWaits,
    Normal,
    /// Loops are running, and compiling must not take their processors.
    Unhurried,
}

impl Loader {
    pub fn new(host: &HostSettings, events: Emitter) -> Self {
        Self { cache: Cache::new(host.cache_path()), keys: host.trusted_key.clone(), events }
    }

    /// Gets a plugin's bytes, and checks their signature.
    pub async fn fetch(&self, source: &Source, haste: Haste) -> anyhow::Result<Arc<Binary>> {
        let binary = match source.clone() {
            Source::File(path) => spawn_blocking(move || Binary::read(&path)).await??,
            Source::Registry(reference) => oci::pull(&reference, &self.cache, haste == Haste::SomeoneWaits).await?,
        };
        let keys = self.keys.clone();
        spawn_blocking(move || binary.verify(&keys).map(|()| Arc::new(binary))).await?
    }

    pub async fn compile(
        &self,
        source: &Source,
        binary: Arc<Binary>,
        demand: Demand,
        haste: Haste,
    ) -> anyhow::Result<Arc<Code>> {
        let (loader, name) = (self.clone(), source.to_string());
        spawn_blocking(move || loader.load(&name, &binary, demand, haste).map(Arc::new)).await?
    }

    fn load(&self, name: &str, binary: &Binary, demand: Demand, haste: Haste) -> anyhow::Result<Code> {
        let (engine, is_component) = (demand.flavour().engine()?, binary.is_component()?);
        let mut key = Key(binary.digest.clone().into_bytes());
        engine.precompile_compatibility_hash().hash(&mut key);
        let artifact = match self.cache.get(&key.0) {
            Some(bytes) => Artifact { bytes, is_component },
            None => {
                let artifact =
                    Artifact { bytes: self.precompile(name, &engine, binary, is_component, haste)?, is_component };
                if let Err(error) = self.cache.put(&key.0, &artifact.bytes) {
                    self.events.emit(EventKind::info(format!(
                        "cannot cache the compiled plugin, so each start compiles it again: {error}; set cache-dir to \
                         a writable folder"
                    )));
                }
                artifact
            }
        };
        Ok(Code::new(binary.digest.clone(), Program::link(&engine, &artifact)?, &artifact, demand))
    }

    fn precompile(
        &self,
        name: &str,
        engine: &Engine,
        binary: &Binary,
        is_component: bool,
        haste: Haste,
    ) -> anyhow::Result<Vec<u8>> {
        let message = format!("compiling {name}");
        let spinner = if haste == Haste::SomeoneWaits { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        if spinner.is_hidden() {
            let level = if binary.bytes.len() > SLOW_TO_COMPILE { Level::Info } else { Level::Debug };
            self.events.emit(EventKind::Notice { level, message });
        } else {
            spinner.set_style(indicatif::ProgressStyle::with_template("{spinner} {msg} ({elapsed})")?);
            spinner.set_message(crate::text::Escaped(&message).to_string());
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        // A pool of its own, so that the threads end with the compilation, and can run at low priority.
        let unhurried = haste == Haste::Unhurried;
        let threads = rayon::ThreadPoolBuilder::new().start_handler(move |_| yield_to_loops(unhurried)).build()?;
        let compiled = threads.install(|| {
            if is_component {
                engine.precompile_component(&binary.bytes)
            } else {
                engine.precompile_module(&binary.bytes)
            }
        });
        spinner.finish_and_clear();
        compiled.map_err(|error| {
            anyhow!(
                "it is not valid WebAssembly, and may be truncated or still being copied; build or copy it again \
                 ({error:#})"
            )
        })
    }
}

/// Only Linux has a priority for each thread.
fn yield_to_loops(wanted: bool) {
    if wanted && cfg!(target_os = "linux") {
        let _not_permitted = rustix::process::nice(19);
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
