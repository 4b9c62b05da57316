//! `wasm-iterate replay`

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use jiff::Timestamp;

use super::flags::{CacheFlags, Given, LogFlags};
use super::{FAILURE, NOTHING_RAN};
use crate::config::{HostSettings, Source};
use crate::event::{Emitter, EventKind, Level};
use crate::observe::Style;
use crate::outcome::Outcome;
use crate::playback::{Mode, Played, Player, show_unanswered};
use crate::plugin::Loader;
use crate::plugin::compiler::Compiler;
use crate::recording::MAX_BYTES;
use crate::scenario::{Recorded, ScenarioFile};

#[derive(clap::Args)]
pub struct Args {
    /// A file that `record` kept
    recording: PathBuf,
    /// The plugin to run, if not the one that was recorded
    plugin: Option<PathBuf>,
    /// Also log each call, with its time and its answer
    #[arg(long)]
    trace: bool,
    #[command(flatten)]
    log_flags: LogFlags,
    #[command(flatten)]
    cache_flags: CacheFlags,
}

pub async fn execute(args: Args) -> anyhow::Result<u8> {
    let host = args.log_flags.0.host(HostSettings::default())?;
    let style = Style::for_standard_error(host.log_format);
    let file = Arc::new(ScenarioFile::read(&args.recording)?);
    let recorded = file.scenario.recorded.as_ref();
    let mut player = match (&args.plugin, recorded) {
        (Some(plugin), _) => player(plugin, &args.cache_flags.0).await?,
        (None, recorded) => {
            let fix = "give the plugin after the recording";
            let path =
                &recorded.with_context(|| format!("{} names no plugin; {fix}", args.recording.display()))?.plugin;
            ensure!(Path::new(path).is_file(), "the recorded plugin, {path}, is not a file here; {fix}");
            let player = player(Path::new(path), &args.cache_flags.0).await?;
            ensure!(
                player.is_plugin_of(&file),
                "{path} has changed since the recording; to replay with it all the same, {fix}"
            );
            player
        }
    };

    let played = player.play(&file, Mode::Replay { style, level: host.log_level, traces: args.trace }).await?;
    let outcome = played.iterations.first().map(|(_, outcome)| outcome);
    let say = |level, message: String| {
        let mut line = Vec::new();
        let time = file
            .scenario
            .start
            .map_or_else(Timestamp::now, |start| start.0.saturating_add(played.virtual_time).unwrap_or(start.0));
        style.write(&mut line, time, &EventKind::Notice { level, message }.into());
        std::io::stderr().write_all(&line)
    };
    if let Some(call) = &played.unanswered {
        say(Level::Error, "the replay stops at a call that the recording cannot answer".into())?;
        show_unanswered(call, "the recording").into_iter().try_for_each(|line| say(Level::Error, line))?;
    }
    played.runaway.iter().try_for_each(|why| say(Level::Error, format!("the replay was stopped: {why}")))?;
    if let Some(recorded) = recorded.filter(|recorded| player.is_plugin_of(&file) && !is_as_recorded(outcome, recorded))
    {
        say(Level::Warn, why_it_differs(recorded, &played))?;
    }
    Ok(match outcome.filter(|_| played.unanswered.is_none()) {
        Some(Ok(_)) => 0,
        Some(Err(_)) => FAILURE,
        None => NOTHING_RAN,
    })
}

pub(super) async fn player(plugin: &Path, cache_flags: &Given) -> anyhow::Result<Player> {
    let host = cache_flags.host(HostSettings::default())?;
    let mut loader = Loader::new(&host, Emitter::default());
    loader.compiler = Compiler::child(&host);
    Player::new(loader, Source::from_argument(plugin).map_err(|problem| anyhow!(problem))?).await
}

fn is_as_recorded(outcome: Option<&Outcome>, recorded: &Recorded) -> bool {
    matches!(outcome, Some(Err(failure)) if recorded.ended_as(failure))
}

fn why_it_differs(recorded: &Recorded, played: &Played) -> String {
    let cause = match recorded.earlier_iterations {
        _ if recorded.cut && played.unanswered.is_some() => {
            format!("The recording reached its cap of {}MiB, and lacks what came after", MAX_BYTES >> 20)
        }
        0 => "It may depend on the real value of a secret, or on a file that changed while it ran".into(),
        earlier => format!(
            "A replay starts a new instance, and the failure may depend on what the old one held from its earlier \
             iterations ({earlier}). With instance = \"fresh\", no iteration depends on another's memory"
        ),
    };
    format!("this is not how the recorded iteration ended ({}: {}). {cause}", recorded.reason, recorded.message)
}
