//! Gets loops' code and grants ready.

mod code;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use self::code::Compilations;
use self::code::Loaded;
use crate::background::Background;
use crate::capability::{Grants, PrivateFolders};
use crate::config::{HostSettings, LoopConfig, Source};
use crate::error::{Error, Unreachable};
use crate::event::Emitter;
use crate::journal::Journal;
use crate::lifecycle::SavedLoopState;
use crate::plugin::{HostLanes, LoadPriority, Loader, Plugin};
use crate::state::{self, StateStore};
use crate::traces::Tracer;

/// How long a start waits to learn the format of a state store that may be down.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Preparer {
    pub loader: Loader,
    pub journal: Arc<Journal>,
    pub tracer: Option<Tracer>,
    host: Arc<HostSettings>,
    events: Emitter,
    store: Option<Arc<dyn StateStore>>,
    private: Arc<PrivateFolders>,
}

pub struct LoopRequest {
    pub config: LoopConfig,
    /// What runs under this name now. What has not changed is taken over from it.
    pub running: Option<Arc<Plugin>>,
    /// Code to pass over, because it was rolled back.
    pub barred: Option<String>,
    /// For a loop that is new to this process, what earlier ones remembered.
    pub memory: SavedLoopState,
}

pub struct Prepared {
    pub source: Source,
    pub plugin: Plugin,
    pub memory: SavedLoopState,
    /// What its source holds was passed over, because it was rolled back.
    pub is_source_barred: bool,
}

impl Preparer {
    pub fn new(host: Arc<HostSettings>, events: Emitter, background: Background) -> Result<Self, Error> {
        Ok(Self {
            loader: Loader::new(&host, events.clone()),
            journal: Journal::new(&host, events.clone(), background),
            tracer: None,
            events,
            store: state::open(&host).map_err(|error| Error::setting("state-store", error))?,
            private: Arc::new(PrivateFolders::new(host.clone())),
            host,
        })
    }

    /// Prepares the loops of a start, and reports every problem at once.
    pub async fn prepare_all(&self, loops: Vec<LoopConfig>, lanes: HostLanes) -> anyhow::Result<Vec<Prepared>> {
        let requests = loops.into_iter().map(LoopRequest::new).collect();
        let results = self.prepare(requests, lanes, LoadPriority::SomeoneWaits, &mut Compilations::default()).await;
        let problems: BTreeSet<_> =
            results.iter().filter_map(|result| Some(result.as_ref().err()?.to_string().replace('\n', " "))).collect();
        if problems.is_empty() {
            return Ok(results.into_iter().flatten().collect());
        }
        let may_pass = results.iter().all(|result| matches!(result, Ok(_) | Err(Error::Unreachable { .. })));
        let problems = Vec::from_iter(problems).join("\n");
        Err(if may_pass { Unreachable(problems).into() } else { anyhow::anyhow!(problems) })
    }

    /// Gives a result for each loop, in order. `host_lanes` counts the lanes of all loops, these included.
    pub async fn prepare(
        &self,
        mut requests: Vec<LoopRequest>,
        host_lanes: HostLanes,
        priority: LoadPriority,
        compilations: &mut Compilations,
    ) -> Vec<Result<Prepared, Error>> {
        self.loader.make_room_for(host_lanes);
        self.recall(&mut requests).await;
        let (codes, source_digests) = self.load_all(&requests, host_lanes, priority, compilations).await;
        let uses_state = codes.iter().flatten().any(|code| code.imports_state());
        let any_is_new = requests.iter().any(|request| request.running.is_none());
        let newer_store = if uses_state && any_is_new { self.newer_store().await } else { None };

        let (host, store, private) = (self.host.clone(), self.store.clone(), self.private.clone());
        let (count, tracer) = (requests.len(), self.tracer.clone());
        // Grants are checked against the file system, which may be slow to answer.
        let granted = tokio::task::spawn_blocking(move || {
            let obstacle = newer_store.or_else(|| uses_state.then(|| private.reserve_for_state().err()).flatten());
            let grant = |((request, code), source_digest): ((LoopRequest, Loaded), Option<String>)| {
                let LoopConfig { source, settings } = request.config;
                let code = code.map_err(|problem| match problem.downcast_ref() {
                    Some(Unreachable(why)) => Error::Unreachable { plugin: source.to_string(), problem: why.clone() },
                    None => Error::plugin(&source, problem),
                })?;
                code.check(&settings).map_err(|problem| Error::plugin(&source, problem))?;
                if let Some(obstacle) = obstacle.as_ref().filter(|_| code.imports_state()) {
                    return Err(Error::plugin(&source, format!("it cannot have state: {obstacle}")));
                }
                let old = request.running.map(|plugin| plugin.grants.clone());
                let new = Grants::new(settings, store.as_ref(), old.as_deref()).map_err(|mut all| all.remove(0))?;
                private.check(&new)?;
                crate::wake::check(&new.settings.wake_on)?;
                let grants = old.filter(|old| old.is_same_as(&new)).unwrap_or(new);
                let store_url = host.state_store.iter().filter(|_| code.imports_state());
                let secrets = grants.settings.env.values().chain(&grants.settings.postgres).chain(store_url);
                let secrets = secrets.chain(grants.settings.http_headers.secrets());
                let secrets = secrets.filter(|secret| secret.can_rotate()).cloned().collect();
                Ok(Prepared {
                    source,
                    is_source_barred: source_digest.as_ref() != Some(&code.digest),
                    plugin: Plugin::new(code, grants, secrets, tracer.clone()),
                    memory: request.memory,
                })
            };
            requests.into_iter().zip(codes).zip(source_digests).map(grant).collect()
        });
        granted.await.unwrap_or_else(|error| (0..count).map(|_| Err(Error::plugin("a plugin", &error))).collect())
    }

    /// Reads what the journal has on the loops that are new, unless a plugin could have tampered with it.
    async fn recall(&self, requests: &mut [LoopRequest]) {
        if !requests.iter().any(|request| self.journal.is_kept_for(&request.config.settings)) {
            return;
        }
        let (private, dirs): (_, Vec<_>) =
            (self.private.clone(), requests.iter().flat_map(|request| request.config.settings.dir.clone()).collect());
        if let Ok(Some(exposure)) = tokio::task::spawn_blocking(move || private.journal_exposure(&dirs)).await {
            self.journal.turn_off(&exposure);
        }
        let mut new: Vec<_> = requests.iter_mut().filter(|request| request.running.is_none()).collect();
        let mut memories = match &new[..] {
            [] => return,
            [only] => self.journal.recall(Some(&only.config.settings.name)).await,
            _ => self.journal.recall(None).await,
        };
        let scheduled =
            new.iter().map(|request| &request.config.settings).filter(|settings| settings.schedule.is_some());
        self.journal.read_books_ahead(scheduled.map(|settings| settings.name.clone()).collect()).await;
        new.iter_mut()
            .for_each(|request| request.memory = memories.remove(&request.config.settings.name).unwrap_or_default());
    }

    /// A store that is down may come back, but one in a newer format will not get older.
    async fn newer_store(&self) -> Option<String> {
        let store = self.store.as_ref().filter(|store| store.exists())?;
        let opened = tokio::time::timeout(STORE_TIMEOUT, store.keys_from("", "", 0)).await.ok()?;
        opened.err().filter(|error| matches!(error, state::Error::NewerFormat { .. })).map(|error| error.to_string())
    }
}

impl LoopRequest {
    pub fn new(config: LoopConfig) -> Self {
        Self { config, running: None, barred: None, memory: SavedLoopState::default() }
    }
}
