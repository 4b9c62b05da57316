//! What one loop's plugin is allowed, checked once.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::all::Granted;
use super::complaints::Complaints;
use super::inputs::Inputs;
use super::limits::InstanceUsage;
use super::telemetry::Series;
use super::unit::GrantContext;
use crate::config::LoopSettings;
use crate::error::Error;
use crate::recording::RecordingFolder;
use crate::scenario::Ungranted;
use crate::script::{Script, ScriptedState};
use crate::state::{IterationStore, StateStore};
use crate::threads::ThreadShare;
use crate::tls::Trust;

pub struct Grants {
    pub settings: Arc<LoopSettings>,
    pub trust: Trust,
    pub resources: LoopResources,
    pub(super) granted: Granted,
    script: Option<Arc<Script>>,
}

/// What a loop keeps when its code or its settings are replaced, apart from what each capability carries over.
#[derive(Clone, Default)]
pub struct LoopResources {
    pub usage: Arc<InstanceUsage>,
    pub(super) threads: ThreadShare,
    pub(super) complaints: Arc<Complaints>,
}

impl Grants {
    /// It may wait for files, and gives every problem at once.
    pub fn new(
        settings: LoopSettings,
        store: Option<&Arc<dyn StateStore>>,
        previous: Option<&Self>,
    ) -> Result<Arc<Self>, Vec<Error>> {
        Self::with_outside(settings, store.map(|store| store.clone() as _), None, previous)
    }

    /// Grants under which the script answers every call. The folders are to be the scenario's own.
    pub fn scripted(settings: LoopSettings, script: Arc<Script>) -> Result<Arc<Self>, Vec<Error>> {
        let store = (!script.denies(Ungranted::State)).then(|| Arc::new(ScriptedState(script.clone())) as _);
        Self::with_outside(settings, store, Some(script), None)
    }

    fn with_outside(
        settings: LoopSettings,
        store: Option<Arc<dyn IterationStore>>,
        script: Option<Arc<Script>>,
        previous: Option<&Self>,
    ) -> Result<Arc<Self>, Vec<Error>> {
        let resources = previous.map_or_default(|previous| previous.resources.clone());
        let (trust, bad_trust) = match Trust::new(settings.ca_file.as_deref()) {
            Ok(trust) => (trust, None),
            Err(error) => (Trust::default(), Some(Error::setting("ca-file", error))),
        };
        let context = GrantContext {
            settings: &settings,
            trust: &trust,
            threads: &resources.threads,
            store,
            script: script.as_ref(),
        };
        match (Granted::new(&context, previous.map(|previous| &previous.granted)), bad_trust) {
            (Ok(granted), None) => {
                Ok(Arc::new(Self { settings: Arc::new(settings), trust, resources, granted, script }))
            }
            (granted, bad_trust) => Err(granted.err().into_iter().flatten().chain(bad_trust).collect()),
        }
    }

    /// Grants that cannot work, each with its key.
    pub fn problems(settings: &LoopSettings) -> Vec<(&'static str, String)> {
        let errors = Self::new(settings.clone(), None, None).err().unwrap_or_default().into_iter();
        errors
            .filter_map(|error| if let Error::Setting { key, problem } = error { Some((key, problem)) } else { None })
            .collect()
    }

    /// Whether these come to the same, in what their paths lead to as well.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.settings == other.settings && self.trust == other.trust && self.granted.is_same_as(&other.granted)
    }

    /// What the plugin has reported.
    pub fn metrics(&self) -> BTreeMap<Series, f64> {
        self.granted.telemetry.snapshot()
    }

    pub fn recordings(&self) -> Option<&Arc<RecordingFolder>> {
        self.granted.record.as_ref()
    }

    /// For a new instance.
    pub(super) fn new_inputs(&self) -> Inputs {
        match (&self.script, self.recordings()) {
            (Some(script), _) => Inputs::Scripted(script.clone()),
            (None, Some(_)) => Inputs::Recorded(Arc::default()),
            (None, None) => Inputs::Live,
        }
    }

    pub(super) fn folders(&self) -> impl Iterator<Item = &Path> {
        self.granted.files.folders()
    }
}
