//! One run, on a runtime of its own whose clock jumps whenever everything waits.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::runtime::{Builder, Handle};

use super::folders::ScenarioFolders;
use super::handler::{ScriptedPlugin, Tally};
use super::transcript::Transcript;
use super::{Mode, Played};
use crate::background::Background;
use crate::capability::Grants;
use crate::clock::{Moment, Now, WallClock};
use crate::config::{HostSettings, LoopSettings, OnGiveUp};
use crate::event::Emitter;
use crate::fleet::LocalFleet;
use crate::lifecycle::Command;
use crate::plugin::{Code, Plugin};
use crate::policy::schedule::Schedule;
use crate::scenario::{Outcomes, Scenario, ScenarioFile};
use crate::script::{Readings, RealDatabase, Script, ScriptOptions};
use crate::supervisor::journal::NoJournal;
use crate::supervisor::{Driver, HostContext, Running};
use crate::text::Exact;

/// 2030-01-01T00:00:00Z, where the scenario names no start.
const DEFAULT_START: Timestamp = Timestamp::constant(1_893_456_000, 0);
const LONGEST: Duration = Duration::from_hours(24 * 365 * 10);

#[derive(Clone)]
pub struct Run {
    pub file: Arc<ScenarioFile>,
    pub code: Arc<Code>,
    pub mode: Mode,
    /// The plugin is the one that the scenario is a recording of.
    pub is_recorded_plugin: bool,
    pub set_up_readings: Readings,
    pub database: Option<RealDatabase>,
}

impl Run {
    /// Rehearses until it has the number with which the plugin keeps closest to the recorded steps.
    pub fn find_set_up_readings(&self) -> anyhow::Result<Readings> {
        let rehearse =
            |set_up_readings| Self { set_up_readings, ..self.clone() }.on_virtual_time().map(|run| run.alignment);
        let with_none = rehearse(Readings::default())?;
        let (mut best, mut least_astray) = (Readings::default(), with_none.steps_astray);
        for readings in with_none.extra_readings.and_others().filter(|readings| *readings != Readings::default()) {
            if least_astray == 0 {
                break;
            }
            let astray = rehearse(readings)?.steps_astray;
            if astray < least_astray {
                (best, least_astray) = (readings, astray);
            }
        }
        Ok(best)
    }

    /// It takes its thread until the end.
    pub fn on_virtual_time(self) -> anyhow::Result<Played> {
        // The monotonic clock's zero must not be taken from a clock that has jumped.
        Moment::now();
        let start = self.file.scenario.start.map_or(DEFAULT_START, |start| start.0);
        let folders = ScenarioFolders::create(&self.file, start)?;
        let runtime = Builder::new_current_thread().enable_all().start_paused(true).build()?;
        let played = runtime.block_on(self.play(&folders, start));
        runtime.shutdown_background();
        let is_compared = !self.mode.is_replay();
        Ok(Played { files: if is_compared { folders.contents()? } else { Default::default() }, ..played? })
    }

    async fn play(&self, folders: &ScenarioFolders, start: Timestamp) -> anyhow::Result<Played> {
        let (scenario, start) = (&self.file.scenario, Now { moment: Moment::now(), wall: start });
        let transcript = Transcript::new(self.mode, WallClock::Virtual(start), scenario.clone());
        let settings = self.settings(folders);
        let events = Emitter::default().with_sink(transcript.clone()).for_loop(&settings.name);
        let options = ScriptOptions {
            follows_steps: self.is_recorded_plugin,
            is_replay: self.mode.is_replay(),
            set_up_readings: self.set_up_readings,
            kill_at: if let Mode::Kill { point, .. } = self.mode { Some(point) } else { None },
            trace: matches!(self.mode, Mode::Replay { traces: true, .. }).then(|| events.clone()),
            database: self.database.clone(),
        };
        let script = Script::new(scenario.clone(), options, start);
        let grants = Grants::scripted(settings, script.clone()).map_err(|mut all| all.remove(0))?;

        let seed = scenario.seed.unwrap_or_default();
        let host = HostContext {
            settings: Arc::default(),
            fleet: Arc::new(LocalFleet::default()),
            runtime: Handle::current(),
            background: Background::new(Handle::current()),
            wall_clock: WallClock::Virtual(start),
            member_number: Box::new(move || seed),
        };
        let (plugin, tally) = (Plugin::new(self.code.clone(), grants, Arc::default(), None), Arc::<Tally>::default());
        let handler = ScriptedPlugin { plugin, script: script.clone(), tally: tally.clone() };
        let running = Running::of(&Driver::new(host.into(), events, handler, Box::new(NoJournal), Box::new(|_, _| {})));
        let (stopped, is_recording) = (running.clone(), scenario.recorded.is_some());
        tally.on_stop(move || {
            // A recording has its own end, whatever the host that made it allowed a drain.
            let timeout = HostSettings::default().graceful_shutdown_timeout;
            stopped.command(Command::Drain(if is_recording { Moment::NEVER } else { Moment::now() + timeout }));
        });
        for fault in scenario.fault.iter().filter(|fault| fault.is_stop() && fault.iteration.is_none()) {
            tally.stop_after(fault.after.unwrap_or_default().0);
        }

        running.command(Command::Start);
        let span = scenario.span.filter(|_| matches!(self.mode, Mode::Test));
        let end_of_span = async {
            span.map_or(Moment::NEVER, |span| start.moment + span.0).reached().await;
            running.stop().await
        };
        let runaway = tokio::select! {
            biased;
            () = script.until_unanswered() => None,
            _ = running.ended() => None,
            _ = end_of_span => None,
            why = tally.until_runaway(span.is_some()) => Some(why),
            () = (start.moment + LONGEST).reached() => Some(format!("it had not ended after {}", Exact(LONGEST))),
        };
        let (output, log, has_given_up) = transcript.take();
        Ok(Played {
            iterations: tally.finish(),
            virtual_time: script.elapsed(),
            has_given_up,
            output,
            log,
            unused_answers: script.unused_answers(),
            alignment: script.alignment(),
            call_log: script.take_call_log(),
            state: script.state(),
            files: Default::default(),
            rows: Default::default(),
            unanswered: script.first_unanswered(),
            runaway,
        })
    }

    fn settings(&self, folders: &ScenarioFolders) -> LoopSettings {
        let (scenario, mut settings) = (&self.file.scenario, self.file.settings.clone());
        settings.dir = folders.grants.clone();
        if !scenario.settings.contains_key("allow-tcp") {
            settings.allow_tcp = scenario.tcp.iter().filter_map(|answer| answer.address.parse().ok()).collect();
        }
        if let Some(time) = scenario.context.scheduled_for {
            settings.schedule = Some(Schedule::for_one_run(settings.schedule.take(), time.0));
        }
        match self.mode {
            Mode::Replay { .. } | Mode::Rehearsal => settings.max_iterations(1).on_give_up(OnGiveUp::Exit),
            Mode::Test => settings.max_iterations(iterations(scenario)),
            Mode::Kill { iterations, .. } => settings.max_iterations(iterations + 1),
        }
    }
}

/// 0 is as many as its span has room for.
fn iterations(scenario: &Scenario) -> u64 {
    match (scenario.iterations, &scenario.expect.outcomes) {
        (Some(count), _) => count.get(),
        _ if scenario.span.is_some() => 0,
        (None, Some(Outcomes::InOrder(outcomes))) => outcomes.len().max(1) as u64,
        (None, Some(Outcomes::Counted(counts))) => {
            counts.iter().fold(0, |sum: u64, (_, count)| sum.saturating_add(*count)).max(1)
        }
        (None, None) => scenario.expect.starts.as_ref().map_or(1, |starts| starts.len().max(1) as u64),
    }
}
