//! Turns the notes of a failed iteration into the text of its recording.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use toml::{Table, Value};

use super::credentials::in_secret;
use super::placeholders::Placeholders;
use super::recorder::Notes;
use super::redact::{credentials_in, redact};
use super::secrets::{grants, placeholders_for};
use crate::clock::Moment;
use crate::config::LoopSettings;
use crate::outcome::{Failure, Reason};
use crate::scenario::{FORMAT_VERSION, Fault, FaultKind, FirstContext, Recorded, Time, TimeLength};

const PREAMBLE: &str = "\
# A failed iteration. `wasm-iterate replay THIS-FILE` runs it again.
# Secrets and credentials have placeholders. Bodies, rows, state and files are real data.
";

pub struct FailedIteration {
    pub notes: Notes,
    pub env: Vec<(String, Arc<str>)>,
    pub settings: Arc<LoopSettings>,
    pub plugin: String,
    pub digest: String,
    pub context: FirstContext,
    pub earlier_iterations: u64,
    pub started: Moment,
    pub started_at: Timestamp,
    pub took: Duration,
    pub failure: Failure,
    pub outage: Option<String>,
}

impl FailedIteration {
    pub(super) fn into_text(mut self) -> anyhow::Result<String> {
        let sent = self.notes.secrets.iter().flat_map(|value| in_secret(&String::from_utf8_lossy(value)));
        let hide = placeholders_for(&self.settings, &self.env, sent.chain(credentials_in(&self.notes.scenario)))?;
        let settings = self.settings_table(&hide);
        self.notes.count_steps_from(self.started);
        let Self { notes, failure, .. } = self;
        let mut scenario = notes.scenario;
        scenario.format = Some(FORMAT_VERSION);
        scenario.start = Some(Time(self.started_at));
        scenario.settings = settings;
        scenario.context = self.context;
        scenario.fault.extend(notes.stop_seen.map(|seen| Fault {
            kind: FaultKind::Stop,
            iteration: Some(NonZeroU64::MIN),
            after: Some(TimeLength::measured(seen.since(self.started))),
            call: None,
            message: None,
        }));
        let unread = |keys: std::collections::BTreeSet<String>| {
            keys.into_iter().filter(|key| !scenario.state.contains_key(key)).collect()
        };
        scenario.recorded = Some(Recorded {
            plugin: self.plugin,
            digest: self.digest,
            reason: failure.reason,
            message: failure.message,
            backtrace: failure.backtrace.map(Into::into),
            took: TimeLength::measured(self.took),
            earlier_iterations: self.earlier_iterations,
            outage: self.outage,
            cut: notes.is_cut,
            denied: notes.denied,
            absent_keys: notes.absent_keys,
            listed_keys: notes.listed_keys.map(unread),
        });
        redact(&mut scenario, &hide);
        Ok(format!("{PREAMBLE}{}", scenario.to_text()?))
    }

    /// The settings that bear on one iteration.
    fn settings_table(&self, hide: &Placeholders) -> Table {
        let (settings, defaults) = (&*self.settings, LoopSettings::default());
        let mut limits = vec!["watchdog", "max-iteration-time", "fuel"];
        // A replay takes no time, so this would fail a plugin that has been mended.
        limits.extend((self.failure.reason == Reason::TooFast).then_some("min-iteration-time"));
        let limits = LoopSettings::ALL.iter().filter(|setting| limits.contains(&setting.key)).filter_map(|setting| {
            let value = (setting.show)(settings).filter(|value| Some(value) != (setting.show)(&defaults).as_ref())?;
            Some((setting.key, value.into()))
        });
        let env: Table = self.env.iter().map(|(name, value)| (name.clone(), hide.in_text(value).into())).collect();
        let args: Vec<_> = settings.args.iter().map(|arg| hide.in_text(arg)).collect();
        let own: [(_, Value); 3] =
            [("name", settings.name.as_str().into()), ("args", args.into()), ("env", env.into())];
        let memory = (settings.max_memory != defaults.max_memory)
            .then(|| ("max-memory", settings.max_memory.0.to_string().into()));
        let grants = grants(settings).map(|(key, grants)| (key, grants.into()));
        own.into_iter().chain(limits).chain(memory).chain(grants).map(|(key, value)| (key.to_owned(), value)).collect()
    }
}
