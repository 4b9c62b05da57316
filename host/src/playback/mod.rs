//! Runs a plugin through a scenario, under the real supervisor and on virtual time.

mod compare;
mod database;
mod diff;
mod folders;
mod handler;
mod kills;
mod run;
mod transcript;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};

pub use self::compare::{mismatches, show_unanswered};
use self::database::{Rows, ScratchDatabase};
pub use self::diff::Mismatch;
pub use self::kills::{KillReport, MAX_POINTS, kill_everywhere};
use crate::binary::Binary;
use crate::config::Source;
use crate::event::Level;
use crate::observe::Style;
use crate::outcome::Outcome;
use crate::plugin::{Code, Demand, LoadPriority, Loader};
use crate::scenario::ScenarioFile;
use crate::script::{Alignment, CallLog, Opening, Readings, Unanswered};

/// One plugin, compiled once for any number of scenarios.
pub struct Player {
    loader: Loader,
    source: Source,
    binary: Arc<Binary>,
    /// Without and with a count of fuel.
    codes: [Option<Arc<Code>>; 2],
}

#[derive(Clone, Copy)]
pub enum Mode {
    /// One iteration, which logs as `run` would.
    Replay {
        style: Style,
        level: Level,
        traces: bool,
    },
    /// A replay that shows nothing.
    Rehearsal,
    Test,
    /// A test in which the handler is killed once, and which then goes on until this many others have ended.
    Kill {
        point: usize,
        iterations: u64,
    },
}

/// What came of one run.
pub struct Played {
    /// In the order in which they ended, each with how long after the scenario's start it started.
    pub iterations: Vec<(Duration, Outcome)>,
    pub virtual_time: Duration,
    pub has_given_up: bool,
    pub output: Vec<String>,
    /// The last lines of the log.
    pub log: Vec<String>,
    pub call_log: CallLog,
    pub unused_answers: usize,
    alignment: Alignment,
    pub state: BTreeMap<String, Vec<u8>>,
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// By statement, or where the scenario expects none, by table.
    pub rows: BTreeMap<String, Rows>,
    pub unanswered: Option<Unanswered>,
    /// Why it was stopped before its end.
    pub runaway: Option<String>,
}

impl Mode {
    fn is_replay(self) -> bool {
        matches!(self, Self::Replay { .. } | Self::Rehearsal)
    }
}

impl Player {
    pub async fn new(loader: Loader, source: Source) -> anyhow::Result<Self> {
        let binary = loader.fetch(&source, LoadPriority::SomeoneWaits).await.with_context(|| source.to_string())?;
        Ok(Self { loader, source, binary, codes: Default::default() })
    }

    pub fn is_plugin_of(&self, file: &ScenarioFile) -> bool {
        file.scenario.recorded.as_ref().is_some_and(|recorded| recorded.digest == self.binary.digest)
    }

    pub async fn play(&mut self, file: &Arc<ScenarioFile>, mode: Mode) -> anyhow::Result<Played> {
        let code = self.compile_for(file).await?;
        let mut run = run::Run {
            file: file.clone(),
            code,
            mode,
            is_recorded_plugin: self.is_plugin_of(file),
            set_up_readings: Readings::default(),
            database: None,
        };
        let was_warm = file.scenario.recorded.as_ref().is_some_and(|recorded| recorded.earlier_iterations > 0);
        if run.is_recorded_plugin && was_warm && Opening::of(&file.scenario.exact.steps.0).has_readings() {
            let rehearsal = run::Run { mode: Mode::Rehearsal, ..run.clone() };
            run.set_up_readings = tokio::task::spawn_blocking(move || rehearsal.find_set_up_readings()).await??;
        }
        let database = match (&file.postgres_url, mode) {
            (None, _) => None,
            (Some(_), Mode::Replay { .. }) => bail!("a replay uses no server; run this file with `wasm-iterate test`"),
            (Some(url), _) => Some(ScratchDatabase::create(url, file).await?),
        };
        run.database = database.as_ref().map(ScratchDatabase::for_script);
        let play = async {
            if let Some(database) = &database {
                database.set_up(file).await?;
            }
            let mut played = tokio::task::spawn_blocking(|| run.on_virtual_time()).await??;
            if let Some(database) = &database {
                played.rows = database.rows(&file.scenario.expect).await?;
            }
            Ok(played)
        };
        let played = play.await;
        if let Some(database) = database {
            database.remove().await?;
        }
        played
    }

    pub async fn compile_for(&mut self, file: &ScenarioFile) -> anyhow::Result<Arc<Code>> {
        let metered = file.settings.fuel > 0;
        let code = match &mut self.codes[usize::from(metered)] {
            Some(code) => code,
            none => {
                // Each run makes new instances, which a pool makes cheap.
                let mut demand = Demand { metered, ..Demand::default() };
                demand.own.fresh = 1;
                let code =
                    self.loader.compile(&self.source, self.binary.clone(), demand, LoadPriority::SomeoneWaits).await;
                none.insert(code.with_context(|| self.source.to_string())?)
            }
        };
        code.check(&file.settings).with_context(|| self.source.to_string()).map(|()| code.clone())
    }
}
