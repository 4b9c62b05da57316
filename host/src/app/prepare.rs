//! Gets loops' code and grants ready, with one fetch and one compilation for each plugin.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::Host;
use crate::capability::{Belongings, Grants};
use crate::config::{LoopConfig, Source};
use crate::plugin::{Code, Demand, Loader, Plugin};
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

pub struct Prepared {
    pub source: Source,
    pub code: Arc<Code>,
    pub grants: Arc<Grants>,
}

impl Wanted {
    pub fn new(config: LoopConfig) -> Self {
        Self { config, running: None, barred: None }
    }

    fn is_metered(&self) -> bool {
        self.config.settings.fuel > 0
    }
}

impl Host {
    /// Gives a result for each loop, in order. `host_lanes` counts the lanes of all the host's loops.
    pub(crate) async fn prepare(
        &self,
        loader: &Loader,
        wanted: Vec<Wanted>,
        host_lanes: u32,
    ) -> Vec<anyhow::Result<Prepared>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for (index, one) in wanted.iter().enumerate() {
            groups.entry((&one.config.source, one.is_metered())).or_default().push((index, one));
        }
        let (mut codes, mut compiled) = (Vec::new(), HashMap::new());
        for ((source, metered), members) in groups {
            let mut demand = Demand { metered, host_lanes, ..Demand::default() };
            members.iter().for_each(|(_, one)| demand.add(&one.config.settings));
            let binary = loader.fetch(source).await.map_err(|error| format!("{error:#}"));
            for (index, one) in members {
                let code = async {
                    let binary = binary.clone()?;
                    let running =
                        one.running.as_ref().map(|plugin| plugin.code()).filter(|code| code.metered == metered);
                    if let Some(code) = running
                        .filter(|code| code.digest == binary.digest || one.barred.as_ref() == Some(&binary.digest))
                    {
                        return Ok(code);
                    }
                    let key = (binary.digest.clone(), metered);
                    if !compiled.contains_key(&key) {
                        compiled.insert(
                            key.clone(),
                            loader.compile(source, binary, demand).await.map_err(|error| format!("{error:#}")),
                        );
                    }
                    compiled[&key].clone()
                };
                codes.push((index, code.await));
            }
        }
        codes.sort_by_key(|(index, _)| *index);

        let uses_state = codes.iter().any(|(_, code)| code.as_ref().is_ok_and(|code| code.imports_state()));
        let store_problem = if uses_state && wanted.iter().any(|one| one.running.is_none()) {
            self.store_problem().await
        } else {
            None
        };
        let host = self.settings();
        let needs_data_dir = uses_state || host.listen.is_some() || host.data_path().exists();
        let private = [("cache-dir", host.cache_path()), ("data-dir", needs_data_dir.then(|| host.data_path()))];
        let private: Vec<_> = private.into_iter().filter_map(|(setting, path)| Some((setting, path?))).collect();

        let finish = |(Wanted { config: LoopConfig { source, settings }, running, .. }, (_, code)): (
            Wanted,
            (usize, Result<Arc<Code>, String>),
        )| {
            let code = code
                .map_err(|why| anyhow!(why))
                .and_then(|code| code.check(&settings).map(|()| code))
                .with_context(|| source.to_string())?;
            store_problem.clone().map_or(Ok(()), Err)?;
            let grants = match running.map(|plugin| plugin.grants()) {
                Some(grants) if *grants.settings == settings => grants,
                old => Grants::new(
                    settings,
                    old.map_or_else(|| Belongings::new(self.store.clone()), |grants| grants.belongings.clone()),
                    &private,
                )?,
            };
            Ok(Prepared { source, code, grants })
        };
        wanted.into_iter().zip(codes).map(finish).collect()
    }

    /// A store that is down may come back, but one in a newer format will not get older.
    async fn store_problem(&self) -> Option<state::Error> {
        let store = self.store.as_ref().filter(|store| store.exists())?;
        let opened = tokio::time::timeout(STORE_PATIENCE, store.keys_from("", "", 0)).await.ok()?;
        opened.err().filter(|error| matches!(error, state::Error::NewerFormat { .. }))
    }
}
