//! `wasm-iterate test`

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, bail, ensure};

use super::flags::CacheFlags;
use super::{FAILURE, print};
use crate::playback::{KillReport, MAX_POINTS, Mismatch, Mode, Player, kill_everywhere, mismatches};
use crate::scenario::ScenarioFile;
use crate::text::{Escaped, Rounded, counted};

const DEFAULT_FOLDER: &str = "scenarios";

#[derive(clap::Args)]
pub struct Args {
    /// A .wasm file, or an oci://REGISTRY/NAME:TAG reference
    plugin: PathBuf,
    /// Scenario files, or folders of them [default: scenarios]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<PathBuf>,
    /// Also kill the handler before and after each of its effects in turn, and report what that changes
    #[arg(long)]
    kill_everywhere: bool,
    #[command(flatten)]
    cache_flags: CacheFlags,
}

/// How one scenario went.
#[derive(Default)]
struct Verdict {
    summary: String,
    /// Empty if it passed.
    details: String,
}

pub async fn execute(args: Args) -> anyhow::Result<u8> {
    let is_scenario = args.plugin.extension().is_some_and(|extension| extension == "toml");
    ensure!(!is_scenario, "the plugin comes first, as in: wasm-iterate test PLUGIN.wasm {}", args.plugin.display());
    let files = read_all(&args.scenarios)?;
    let mut player = super::replay::player(&args.plugin, &args.cache_flags.0).await?;
    player.compile_for(&files[0]).await?;

    let (start, mut failures) = (Instant::now(), Vec::new());
    print(format!("running {}\n", counted(files.len(), "scenario")))?;
    for file in &files {
        let name = Escaped(&file.path.to_string_lossy()).to_string();
        let Verdict { summary, details } =
            judge(&mut player, file, args.kill_everywhere).await.with_context(|| name.clone())?;
        print(format!("{name} ... {} ({summary})\n", if details.is_empty() { "ok" } else { "FAILED" }))?;
        failures.extend((!details.is_empty()).then(|| format!("\n---- {name} ----\n{details}")));
    }
    let (failed, result) = (failures.len(), if failures.is_empty() { "ok" } else { "FAILED" });
    let took = Rounded(start.elapsed());
    print(format!(
        "{}\ntest result: {result}. {} passed; {failed} failed; finished in {took}\n",
        failures.concat(),
        files.len() - failed
    ))?;
    Ok(if failed == 0 { 0 } else { FAILURE })
}

/// Reports every malformed file at once, and gives at least one.
fn read_all(given: &[PathBuf]) -> anyhow::Result<Vec<Arc<ScenarioFile>>> {
    let default = [PathBuf::from(DEFAULT_FOLDER)];
    ensure!(
        !given.is_empty() || default[0].is_dir(),
        "there is no folder `{DEFAULT_FOLDER}` here; name the scenarios to run"
    );
    let (mut files, mut problems) = (Vec::new(), Vec::new());
    for path in if given.is_empty() { &default } else { given } {
        for path in if path.is_dir() { scenarios_in(path)? } else { vec![path.clone()] } {
            match ScenarioFile::read(&path) {
                Ok(file) => files.push(Arc::new(file)),
                Err(problem) => problems.push(format!("{problem:#}")),
            }
        }
    }
    if problems.is_empty() { Ok(files) } else { bail!(problems.join("\n")) }
}

fn scenarios_in(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let shown = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> =
        shown.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|end| end == "toml")).collect();
    ensure!(!paths.is_empty(), "{} holds no .toml file", folder.display());
    paths.sort();
    Ok(paths)
}

async fn judge(player: &mut Player, file: &Arc<ScenarioFile>, kills: bool) -> anyhow::Result<Verdict> {
    let played = player.play(file, Mode::Test).await?;
    let mut verdict = Verdict { summary: counted(played.iterations.len(), "iteration"), ..Verdict::default() };
    if !played.virtual_time.is_zero() {
        write!(verdict.summary, " in {} of virtual time", Rounded(played.virtual_time))?;
    }
    if played.unused_answers > 0 {
        write!(verdict.summary, "; {} not used", counted(played.unused_answers, "answer"))?;
    }
    let found = mismatches(&file.scenario, &played);
    if !found.is_empty() {
        show(&mut verdict.details, &found, "")?;
        writeln!(verdict.details, "the end of the log:")?;
        played.log.iter().try_for_each(|line| writeln!(verdict.details, "  {line}"))?;
    } else if kills {
        let Some(KillReport { points_tried, findings }) = kill_everywhere(player, file, &played).await? else {
            verdict.summary += "; not killed, since it stops the loop";
            return Ok(verdict);
        };
        let which = if played.call_log.points > MAX_POINTS { "the first " } else { "" };
        write!(verdict.summary, "; killed at {which}{}", counted(points_tried, "point"))?;
        for (point, found) in findings {
            writeln!(verdict.details, "killed {}:", Escaped(&point))?;
            show(&mut verdict.details, &found, "  ")?;
        }
    }
    Ok(verdict)
}

fn show(out: &mut String, mismatches: &[Mismatch], indent: &str) -> std::fmt::Result {
    for Mismatch { subject, lines } in mismatches {
        let legend = if lines.iter().any(|line| line.starts_with(['-', '+'])) { " (- expected, + found)" } else { "" };
        writeln!(out, "{indent}{}{legend}{}", Escaped(subject), if lines.is_empty() { "" } else { ":" })?;
        lines.iter().try_for_each(|line| writeln!(out, "{indent}  {line}"))?;
    }
    Ok(())
}
