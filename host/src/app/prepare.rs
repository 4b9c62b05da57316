//! Gets loops' code and grants ready, with one fetch and one compilation for each plugin.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};

use super::{Host, machine};
use crate::capability::{Belongings, Grants};
use crate::config::{LoopConfig, Source};
use crate::plugin::{Binary, Code, Demand, Loader, Plugin};
use crate::state;

/// How long a start waits to learn the format of a state store that may be down.
const STORE_PATIENCE: Duration = Duration::from_secs(3);

pub struct Wanted {
    pub config: LoopConfig,
    /// What runs under this name now. What has not changed is taken over from it.
    pub running: Option<Arc<Plugin>>,
    /// Code to pass over, because it was rolled back.
    pub barred: Option<String>,
}

/// The rest of the host, as far as it bears on loading.
#[derive(Default)]
pub struct Others {
    /// The lanes of all loops, those being prepared included.
    pub lanes: u32,
    /// What running loops have been granted.
    pub grants: Vec<Arc<Grants>>,
}

pub struct Prepared {
    pub source: Source,
    pub code: Arc<Code>,
    pub grants: Arc<Grants>,
}

/// The error is text, because several loops may share it.
type Loaded = Result<Arc<Code>, String>;

impl Host {
    /// Prepares the loops of a start, and reports every problem at once.
    pub(crate) async fn prepare_all(&self, loops: Vec<LoopConfig>) -> anyhow::Result<Vec<Prepared>> {
        let (mut loader, lanes) = (self.loader.clone(), machine::lanes(&loops));
        loader.show_progress = true;
        let results = self
            .prepare(&loader, loops.into_iter().map(Wanted::new).collect(), &Others { lanes, ..Others::default() })
            .await;
        let problems: BTreeSet<_> = results
            .iter()
            .filter_map(|result| Some(format!("{:#}", result.as_ref().err()?).replace('\n', " ")))
            .collect();
        if !problems.is_empty() {
            bail!(Vec::from_iter(problems).join("\n"));
        }
        results.into_iter().collect()
    }

    /// Gives a result for each loop, in order.
    pub(super) async fn prepare(
        &self,
        loader: &Loader,
        wanted: Vec<Wanted>,
        others: &Others,
    ) -> Vec<anyhow::Result<Prepared>> {
        let codes = load_all(loader, &wanted, others.lanes).await;
        let uses_state = codes.iter().flatten().any(|code| code.imports_state());
        let private = self.private_folders(uses_state);
        let mut obstacle = others.grants.iter().find_map(|grants| grants.check_apart_from(&private).err());
        if uses_state && wanted.iter().any(|one| one.running.is_none()) {
            obstacle = obstacle.or(self.newer_store().await);
        }

        let finish = |(one, code): (Wanted, Loaded)| {
            let LoopConfig { source, settings } = one.config;
            let code = code.map_err(|why| anyhow!(why)).with_context(|| source.to_string())?;
            code.check(&settings).with_context(|| source.to_string())?;
            if let Some(obstacle) = obstacle.as_ref().filter(|_| code.imports_state()) {
                bail!("{source} cannot have state: {obstacle:#}");
            }
            let grants = match one.running.map(|plugin| plugin.grants()) {
                Some(grants) if *grants.settings == settings => grants,
                Some(grants) => Grants::new(settings, grants.belongings.clone(), &private)?,
                None => Grants::new(settings, Belongings::new(self.store.clone()), &private)?,
            };
            Ok(Prepared { source, code, grants })
        };
        wanted.into_iter().zip(codes).map(finish).collect()
    }

    /// The host's own folders, each with its setting.
    fn private_folders(&self, uses_state: bool) -> Vec<(&'static str, PathBuf)> {
        let host = self.settings();
        let needs_data_dir =
            (uses_state && host.has_local_state()) || host.listen.is_some() || host.data_path().exists();
        let folders = [("cache-dir", host.cache_path()), ("data-dir", needs_data_dir.then(|| host.data_path()))];
        folders.into_iter().filter_map(|(setting, path)| Some((setting, path?))).collect()
    }

    /// A store that is down may come back, but one in a newer format will not get older.
    async fn newer_store(&self) -> Option<anyhow::Error> {
        let store = self.store.as_ref().filter(|store| store.exists())?;
        let opened = tokio::time::timeout(STORE_PATIENCE, store.keys_from("", "", 0)).await.ok()?;
        opened.err().filter(|error| matches!(error, state::Error::NewerFormat { .. })).map(Into::into)
    }
}

impl Wanted {
    pub fn new(config: LoopConfig) -> Self {
        Self { config, running: None, barred: None }
    }

    fn is_metered(&self) -> bool {
        self.config.settings.fuel > 0
    }

    /// The answer for this loop, if `binary` need not or must not be compiled for it.
    fn without_compiling(&self, binary: &Binary) -> Option<Loaded> {
        let (code, is_barred) = (self.running.as_ref()?.code(), self.barred.as_ref() == Some(&binary.digest));
        if code.metered == self.is_metered() && (is_barred || code.digest == binary.digest) {
            return Some(Ok(code));
        }
        is_barred.then(|| {
            Err("this version was rolled back, and turning fuel on or off would load it again; replace it first".into())
        })
    }
}

async fn load_all(loader: &Loader, wanted: &[Wanted], host_lanes: u32) -> Vec<Loaded> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (index, one) in wanted.iter().enumerate() {
        groups.entry((&one.config.source, one.is_metered())).or_default().push((index, one));
    }
    let (mut codes, mut compiled) = (Vec::new(), HashMap::<_, Loaded>::new());
    for ((source, metered), members) in groups {
        let mut demand = Demand { metered, host_lanes, ..Demand::default() };
        members.iter().for_each(|(_, one)| demand.add(&one.config.settings));
        let binary = loader.fetch(source).await.map_err(|error| format!("{error:#}"));
        for (index, one) in members {
            let code = async {
                let binary = binary.clone()?;
                let key = (binary.digest.clone(), metered);
                if let Some(known) = one.without_compiling(&binary).or_else(|| compiled.get(&key).cloned()) {
                    return known;
                }
                let code = loader.compile(source, binary, demand).await.map_err(|error| format!("{error:#}"));
                compiled.entry(key).or_insert(code).clone()
            };
            codes.push((index, code.await));
        }
    }
    codes.sort_by_key(|(index, _)| *index);
    codes.into_iter().map(|(_, code)| code).collect()
}
