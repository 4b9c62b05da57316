//! Chooses and loads the code of loops, with one fetch and one compilation for each plugin.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::{LoopRequest, Preparer};
use crate::binary::Binary;
use crate::event::EventKind;
use crate::plugin::{Code, Demand, HostLanes, LoadPriority};

/// Several loops may share an error.
pub type Loaded = Result<Arc<Code>, Arc<anyhow::Error>>;

/// Compilations by digest and metering. They outlive a reload that is overtaken, for its successor to use or withdraw.
#[derive(Default)]
pub struct Compilations(HashMap<(String, bool), Shared<BoxFuture<'static, Loaded>>>);

impl Preparer {
    /// For each request, the code to run, and the digest of what its source holds.
    pub(super) async fn load_all(
        &self,
        requests: &[LoopRequest],
        host_lanes: HostLanes,
        priority: LoadPriority,
        Compilations(compilations): &mut Compilations,
    ) -> (Vec<Loaded>, Vec<Option<String>>) {
        let (mut fetched, mut kept) = (HashMap::new(), HashMap::new());
        let (mut binaries, mut demands) = (Vec::new(), HashMap::<_, Demand>::new());
        for request in requests {
            let (source, metered) = (&request.config.source, request.is_metered());
            if !fetched.contains_key(source) {
                let binary = match request.running {
                    None => self.loader.fetch_or_recall(source, priority).await,
                    Some(_) => self.loader.fetch(source, priority).await,
                };
                fetched.insert(source, binary.map_err(Arc::new));
            }
            let mut binary = fetched[source].clone();
            if let Ok(binary) = &mut binary {
                *binary = self.unless_rolled_back(request, binary.clone(), &mut kept).await;
                let demand = demands.entry((binary.digest.clone(), metered));
                demand
                    .or_insert(Demand { metered, host: host_lanes, ..Demand::default() })
                    .own
                    .add(&request.config.settings);
            }
            binaries.push(binary);
        }
        compilations.retain(|key, _| demands.contains_key(key));

        let mut codes = Vec::new();
        for (request, binary) in requests.iter().zip(binaries) {
            let source = &request.config.source;
            let load = async {
                let binary = binary?;
                if let Some(known) = request.without_compiling(&binary) {
                    return known;
                }
                let key = (binary.digest.clone(), request.is_metered());
                let (loader, source, demand) = (self.loader.clone(), source.clone(), demands[&key]);
                let compile = async move { loader.compile(&source, binary, demand, priority).await.map_err(Arc::new) };
                compilations.entry(key).or_insert_with(|| compile.boxed().shared()).clone().await
            };
            codes.push(load.await);
        }
        let loaded: HashSet<_> = codes.iter().flatten().map(|code| &code.digest).collect();
        for (source, binary) in &fetched {
            if let Some(binary) = binary.as_ref().ok().filter(|binary| loaded.contains(&binary.digest)) {
                self.loader.remember_pull(source, binary).await;
            }
        }
        if !requests.iter().any(|request| self.journal.is_kept_for(&request.config.settings)) {
            // A file can have tens of megabytes, and only a journal wants it from here on.
            codes.iter().flatten().for_each(|code| drop(code.take_file()));
        }
        let source_digest = |request: &LoopRequest| Some(fetched[&request.config.source].as_ref().ok()?.digest.clone());
        (codes, requests.iter().map(source_digest).collect())
    }

    /// The last version that passed, in place of a file that an earlier process rolled back.
    async fn unless_rolled_back(
        &self,
        LoopRequest { config, memory, .. }: &LoopRequest,
        file: Arc<Binary>,
        kept: &mut HashMap<String, anyhow::Result<Arc<Binary>>>,
    ) -> Arc<Binary> {
        let is_rolled_back = config.settings.rollback && memory.rolled_back.as_ref() == Some(&file.digest);
        let Some(passed) = memory.passed.as_ref().filter(|_| is_rolled_back) else { return file };
        if !kept.contains_key(passed) {
            let load = async { self.loader.verify(self.journal.plugin(passed).await?).await };
            kept.insert(passed.clone(), load.await);
        }
        let (binary, what_follows) = match &kept[passed] {
            Ok(binary) => {
                (binary.clone(), format!("so {passed:.19} runs in its place; replace it, or reload to try it again"))
            }
            Err(error) => (file, format!("and runs all the same, because {passed:.19} cannot be loaded: {error:#}")),
        };
        let warning = format!("{} was rolled back, {what_follows}", config.source);
        self.events.for_loop(&config.settings.name).emit(EventKind::warning(warning));
        binary
    }
}

impl LoopRequest {
    fn is_metered(&self) -> bool {
        self.config.settings.fuel > 0
    }

    /// The answer for this loop, if `binary` need not or must not be compiled for it.
    fn without_compiling(&self, binary: &Binary) -> Option<Loaded> {
        let (code, is_barred) = (&self.running.as_ref()?.code, self.barred.as_ref() == Some(&binary.digest));
        if code.metered == self.is_metered() && (is_barred || code.digest == binary.digest) {
            return Some(Ok(code.clone()));
        }
        is_barred.then(|| {
            let problem =
                "this version was rolled back, and turning fuel on or off would load it again; replace it first";
            Err(Arc::new(anyhow::anyhow!(problem)))
        })
    }
}
