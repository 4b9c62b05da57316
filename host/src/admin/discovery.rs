//! The files in `data-dir` by which the command line finds a host.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

const TOKEN_VARIABLE: &str = "WASM_ITERATE_ADMIN_TOKEN";
const TOKEN_FILE: &str = "admin.token";
const ADDRESS_FILE: &str = "admin.address";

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

pub fn address(data_dir: &Path) -> Option<SocketAddr> {
    fs::read_to_string(data_dir.join(ADDRESS_FILE)).ok()?.trim().parse().ok()
}

/// Keeps a host's address on file until it is dropped.
pub(super) struct Announcement(PathBuf, SocketAddr);

pub(super) fn announce(data_dir: &Path, address: SocketAddr) -> Option<Announcement> {
    private_file(data_dir, &address.to_string()).ok()?.persist(data_dir.join(ADDRESS_FILE)).ok()?;
    Some(Announcement(data_dir.to_owned(), address))
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if address(&self.0) == Some(self.1) {
            let _already_gone = fs::remove_file(self.0.join(ADDRESS_FILE));
        }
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
