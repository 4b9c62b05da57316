//! `wasm-iterate state`

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, anyhow};

use super::flags::StoreFlags;
use super::{FAILURE, export, import, print};
use crate::state::{self, Commit, MAX_LISTED, StateStore, check_entry};
use crate::text::Escaped;

/// Well above the largest value, so that its refusal can give the size.
const MAX_INPUT_BYTES: u64 = 64 << 20;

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
    /// Store what `export` printed, all of it or none. Other keys stay as they are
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
                write(store, at, Some(value.map_or_else(read_input, |text| Ok(text.into_bytes()))?)).await
            }
            Self::Delete(at) => write(store, at, None).await,
            Self::Export { name } => export::execute(store, name.as_deref()).await,
            Self::Import { file } => import::execute(store, file.as_deref()).await,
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

fn read_input() -> anyhow::Result<Vec<u8>> {
    let mut input = Vec::new();
    std::io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut input)?;
    Ok(input)
}
