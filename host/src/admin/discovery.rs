//! The files in `data-dir` by which the command line finds a host.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

const TOKEN_VARIABLE: &str = "WASM_ITERATE_ADMIN_TOKEN";
const TOKEN_FILE: &str = "admin.token";
/// Has a file named after each listening host's address, which that host keeps locked.
const HOSTS_FOLDER: &str = "admin.hosts";

/// The token that a host on this machine expects.
pub fn token(data_dir: &Path) -> anyhow::Result<String> {
    let non_empty = |token: String| Some(token.trim().to_owned()).filter(|token| !token.is_empty());
    let path = data_dir.join(TOKEN_FILE);
    let token = match std::env::var(TOKEN_VARIABLE).ok().and_then(non_empty) {
        Some(token) => Ok(token),
        None => {
            fs::read_to_string(&path).and_then(|text| non_empty(text).ok_or_else(|| io::Error::other("it is empty")))
        }
    };
    token
        .with_context(|| format!("there is no admin token: set {TOKEN_VARIABLE}, or give access to {}", path.display()))
}

/// Like [`token`], but makes one if there is none.
pub(super) fn host_token(data_dir: &Path) -> anyhow::Result<String> {
    token(data_dir).or_else(|_| {
        if let Ok(file) = private_file(data_dir, &crate::digest::random_hex::<32>()?) {
            let _another_host_was_first = file.persist_noclobber(data_dir.join(TOKEN_FILE));
        }
        token(data_dir)
    })
}

/// Where the hosts that use this folder listen.
pub fn addresses(data_dir: &Path) -> Vec<SocketAddr> {
    let of_live_host = |entry: fs::DirEntry| {
        let is_locked = matches!(File::open(entry.path()).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
        entry.file_name().to_str()?.parse().ok().filter(|_| is_locked)
    };
    let mut all: Vec<_> =
        fs::read_dir(data_dir.join(HOSTS_FOLDER)).into_iter().flatten().flatten().filter_map(of_live_host).collect();
    all.sort_unstable();
    all
}

/// Keeps a host's address on file until it is dropped.
pub(super) struct Announcement {
    path: PathBuf,
    _locked: File,
}

pub(super) fn announce(data_dir: &Path, address: SocketAddr) -> Option<Announcement> {
    let folder = data_dir.join(HOSTS_FOLDER);
    let (file, path) = (private_file(&folder, &std::process::id().to_string()).ok()?, folder.join(address.to_string()));
    file.as_file().lock().ok()?;
    Some(Announcement { _locked: file.persist(&path).ok()?, path })
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let _already_gone = fs::remove_file(&self.path);
    }
}

/// A temporary file can be read by its owner alone.
fn private_file(data_dir: &Path, line: &str) -> io::Result<NamedTempFile> {
    DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
    let mut file = NamedTempFile::new_in(data_dir)?;
    writeln!(file, "{line}")?;
    file.as_file().sync_all()?;
    Ok(file)
}
