//! `wasm-iterate state`

use std::collections::BTreeMap;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::flags::StoreFlags;
use super::{FAILURE, print};
use crate::state::{self, Commit, FORMAT_VERSION, MAX_LISTED, StateStore, check_entry};
use crate::text::Escaped;

const MAX_INPUT_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The host's TOML file, to find its store
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: StoreFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a loop's keys, or the loops that have state
    List {
        #[arg(value_name = "LOOP")]
        name: Option<String>,
        /// Only keys that start with this
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Print a value as it is stored
    Get(Key),
    /// Store a value
    Set {
        #[command(flatten)]
        at: Key,
        /// Without it, the value is read from standard input
        #[arg(allow_negative_numbers = true)]
        value: Option<String>,
    },
    /// Remove a key
    Delete(Key),
    /// Print a snapshot of one loop's state, or of all, as JSON
    Export {
        #[arg(value_name = "LOOP")]
        name: Option<String>,
    },
    /// Store what `export` printed, in one commit for each loop. Other keys stay as they are
    Import {
        /// Without it, standard input
        file: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
struct Key {
    #[arg(value_name = "LOOP")]
    name: String,
    key: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Snapshot {
    format: u32,
    loops: BTreeMap<String, BTreeMap<String, Value>>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a value that is text, or {\"base64\": \"…\"}")]
enum Value {
    Text(String),
    Binary { base64: String },
}

pub async fn execute(args: Args) -> anyhow::Result<u8> {
    let settings = super::target::host_settings(args.config.as_deref(), &args.flags.0)?;
    let store = state::open(&settings)?.context("with redis set there is no default store; give --state-store")?;
    if !store.exists() && !matches!(args.action, Action::Set { .. } | Action::Import { .. }) {
        return Ok(super::fail(
            FAILURE,
            &anyhow!(
                "there is no state at {}; give the host's --data-dir, --state-store or --config",
                store.location()
            ),
        ));
    }
    match args.action.apply(&*store).await {
        Err(error) if matches!(error.downcast_ref(), Some(state::Error::Unavailable(_))) => {
            Ok(super::fail(FAILURE, &error))
        }
        outcome => outcome,
    }
}

impl Action {
    async fn apply(self, store: &dyn StateStore) -> anyhow::Result<u8> {
        match self {
            Self::List { name: Some(name), prefix } => list_keys(store, &name, &prefix).await,
            Self::List { name: None, .. } => {
                print(store.loops().await?.iter().map(|name| format!("{}\n", Escaped(name))).collect::<String>())
            }
            Self::Get(Key { name, key }) => match store.get(&name, &key, Vec::new()).await? {
                Some(value) if std::io::stdout().is_terminal() => print(
                    String::from_utf8_lossy(&value)
                        .lines()
                        .map(|line| format!("{}\n", Escaped(line)))
                        .collect::<String>(),
                ),
                Some(value) => print(value),
                None => Ok(super::fail(
                    FAILURE,
                    &anyhow!("{name} has no key {key:?}; `wasm-iterate state list {name}` shows its keys"),
                )),
            },
            Self::Set { at, value } => {
                write(store, at, Some(value.map_or_else(|| read_input(None), |text| Ok(text.into_bytes()))?)).await
            }
            Self::Delete(at) => write(store, at, None).await,
            Self::Export { name } => export(store, name.as_deref()).await,
            Self::Import { file } => import(store, &read_input(file.as_deref())?).await,
        }
    }
}

async fn list_keys(store: &dyn StateStore, name: &str, prefix: &str) -> anyhow::Result<u8> {
    let mut start = prefix.to_owned();
    loop {
        let mut keys = store.keys_from(name, &start, MAX_LISTED).await?;
        keys.retain(|key| key.starts_with(prefix));
        let Some(last) = keys.last() else { return Ok(0) };
        start = format!("{last}\0");
        print(keys.iter().map(|key| format!("{}\n", Escaped(key))).collect::<String>())?;
    }
}

async fn write(store: &dyn StateStore, Key { name, key }: Key, value: Option<Vec<u8>>) -> anyhow::Result<u8> {
    check_entry(&key, value.as_deref())?;
    store.commit(Commit { loop_name: name, writes: [(key, value)].into(), ..Commit::default() }).await?;
    Ok(0)
}

async fn export(store: &dyn StateStore, name: Option<&str>) -> anyhow::Result<u8> {
    let mut snapshot = Snapshot { format: FORMAT_VERSION, loops: BTreeMap::new() };
    for entry in store.dump(name).await? {
        let value = String::from_utf8(entry.value)
            .map_or_else(|error| Value::Binary { base64: BASE64_STANDARD.encode(error.as_bytes()) }, Value::Text);
        snapshot.loops.entry(entry.loop_name).or_default().insert(entry.key, value);
    }
    print(serde_json::to_string_pretty(&snapshot)? + "\n")
}

/// Checks the whole snapshot before it stores any of it.
async fn import(store: &dyn StateStore, input: &[u8]) -> anyhow::Result<u8> {
    let input = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
    let snapshot: Snapshot =
        serde_json::from_slice(input).context("the input is not what `wasm-iterate state export` prints")?;
    ensure!(
        snapshot.format <= FORMAT_VERSION,
        "the export has format {}, and this wasm-iterate reads up to {FORMAT_VERSION}; upgrade wasm-iterate",
        snapshot.format
    );
    let mut commits = Vec::new();
    for (loop_name, entries) in snapshot.loops {
        let mut writes = BTreeMap::new();
        for (key, value) in entries {
            let value = match value {
                Value::Text(text) => text.into_bytes(),
                Value::Binary { base64 } => {
                    BASE64_STANDARD.decode(base64).with_context(|| format!("the value of {key:?} is not base64"))?
                }
            };
            check_entry(&key, Some(&value))?;
            writes.insert(key, Some(value));
        }
        commits.push(Commit { loop_name, writes, ..Commit::default() });
    }
    for commit in commits {
        let report = format!("{}: imported {} keys\n", Escaped(&commit.loop_name), commit.writes.len());
        store.commit(commit).await?;
        let _the_import_goes_on = print(report);
    }
    Ok(0)
}

fn read_input(file: Option<&Path>) -> anyhow::Result<Vec<u8>> {
    let source: Box<dyn Read> = match file.filter(|path| *path != Path::new("-")) {
        Some(path) => Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
        None => Box::new(std::io::stdin()),
    };
    let mut input = Vec::new();
    if source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut input)? as u64 > MAX_INPUT_BYTES {
        bail!("the input is larger than 1GiB; export and import one loop at a time");
    }
    Ok(input)
}
