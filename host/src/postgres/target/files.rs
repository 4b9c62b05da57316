//! libpq's files in the home folder: services and passwords.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

/// A file of that name in the home folder, if there is one.
pub fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name)).filter(|path| path.exists())
}

/// The parameters of a service, from the user's file or else the system's. Of two values, the first counts.
pub fn service(name: &str) -> anyhow::Result<Vec<(String, String)>> {
    let own = std::env::var_os("PGSERVICEFILE").map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
    let folder = std::env::var_os("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
    let shared = Some(Path::new(&folder).join("pg_service.conf")).filter(|path| path.exists());
    for path in own.into_iter().chain(shared) {
        let text = read(&path)?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        if lines.any(|line| line.starts_with(&format!("[{name}]"))) {
            let pair = |line: &str| line.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
            let pairs: Option<Vec<_>> = lines.take_while(|line| !line.starts_with('[')).map(pair).collect();
            let pairs = pairs.with_context(|| format!("in {}, each line must be NAME=VALUE", path.display()))?;
            return Ok(pairs.into_iter().rev().collect());
        }
    }
    bail!("the service is in no service file; define it in ~/.pg_service.conf, or set PGSERVICEFILE")
}

/// The password for a host, a port, a database and a user. An error says why there is none.
pub fn password(file: Option<&str>, wanted: [&str; 4]) -> anyhow::Result<String> {
    let path =
        file.map(PathBuf::from).or_else(|| in_home(".pgpass")).context("give one in the URL, or in PGPASSWORD")?;
    if path.metadata().is_ok_and(|found| !found.is_file() || found.mode() & 0o077 != 0) {
        bail!("{} is ignored unless it is a file that only its owner may read; use chmod 600", path.display());
    }
    let matching = |line: &str| {
        let mut fields = fields(line).into_iter();
        let mut matches = |wanted| fields.next().is_some_and(|field| field == "*" || unescaped(field) == wanted);
        wanted.into_iter().all(&mut matches).then(|| fields.next().map(unescaped))?
    };
    let found = read(&path)?.lines().filter(|line| !line.starts_with('#')).find_map(matching);
    found.with_context(|| format!("no line of {} matches", path.display()))
}

fn fields(line: &str) -> Vec<&str> {
    let mut is_escaped = false;
    let is_separator = |character| {
        let was_escaped = is_escaped;
        is_escaped = character == '\\' && !was_escaped;
        character == ':' && !was_escaped
    };
    line.split(is_separator).collect()
}

fn unescaped(field: &str) -> String {
    let mut characters = field.chars();
    std::iter::from_fn(|| {
        characters.next().map(|next| if next == '\\' { characters.next().unwrap_or(next) } else { next })
    })
    .collect()
}

fn read(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
