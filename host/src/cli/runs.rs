//! `wasm-iterate runs`

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Context;

use super::flags::StoreFlags;
use super::{FAILURE, print};
use crate::journal::{HistoryEntry, Store};
use crate::text::{Escaped, Rounded};

const SHOWN: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// The loop; without it, all loops
    #[arg(value_name = "LOOP")]
    name: Option<String>,
    /// Leave out the runs that succeeded or still go on
    #[arg(long)]
    failed: bool,
    /// Print an array of objects
    #[arg(long)]
    json: bool,
    /// Show at most this many [default: 50, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// The host's TOML file, to find its store
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: StoreFlags,
}

pub async fn execute(args: Args) -> anyhow::Result<u8> {
    let store = Store::new(&super::target::host_settings(args.config.as_deref(), &args.flags.0)?, false);
    let limit = args.limit.unwrap_or(if args.json { usize::MAX } else { SHOWN });
    let history = store.history(args.name.as_deref(), args.failed, limit).await;
    let history = match history.with_context(|| format!("cannot read the journal in {}", store.location())) {
        Ok(history) => history,
        Err(error) => return Ok(super::fail(FAILURE, &error)),
    };
    if args.json {
        return print(serde_json::to_string(&history)? + "\n");
    }
    if history.is_empty() {
        return print(format!(
            "nothing is on record in {}; for a host that keeps its journal elsewhere, give its --config, --data-dir or \
             --state-store\n",
            Escaped(&store.location())
        ));
    }
    let mut text = String::new();
    history.iter().try_for_each(|entry| describe(&mut text, entry))?;
    print(text)
}

fn describe(out: &mut String, entry: &HistoryEntry) -> std::fmt::Result {
    write!(out, "{:.0}  {}  {}", entry.at, Escaped(&entry.loop_name), Escaped(&entry.outcome))?;
    entry.reason.iter().try_for_each(|reason| write!(out, " ({})", Escaped(reason)))?;
    entry.scheduled_for.iter().try_for_each(|time| write!(out, "  for {time:.0}"))?;
    entry
        .cause
        .iter()
        .filter(|cause| *cause != "schedule")
        .try_for_each(|cause| write!(out, ", {}", Escaped(cause)))?;
    if let Some(started) = entry.started.filter(|started| *started < entry.at) {
        write!(out, ", after {}", Rounded(entry.at.duration_since(started).unsigned_abs()))?;
    }
    entry.count.iter().filter(|count| **count > 1).try_for_each(|count| write!(out, ", the last of {count}"))?;
    writeln!(out)?;
    entry.message.lines().try_for_each(|line| writeln!(out, "    {}", Escaped(line)))?;
    entry
        .backtrace
        .iter()
        .flat_map(|frames| frames.lines())
        .try_for_each(|frame| writeln!(out, "      at {}", Escaped(frame)))?;
    entry.output.iter().try_for_each(|line| writeln!(out, "    | {}", Escaped(line)))
}
