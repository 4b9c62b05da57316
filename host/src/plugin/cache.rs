//! Files that save work. Each carries a checksum and appears by a rename, so damage and concurrent
//! hosts cost at most a recompilation.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::digest::sha256;

const MAX_BYTES: u64 = 2 << 30;

#[derive(Clone)]
pub struct Cache(Option<PathBuf>);

impl Cache {
    pub fn new(cache_dir: Option<PathBuf>) -> Self {
        // A folder of our own, so that pruning can never touch anyone else's files.
        Self(cache_dir.map(|folder| folder.join("artifacts")))
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let folder = self.0.as_ref().filter(|folder| is_private(folder))?;
        let path = folder.join(file_name(key));
        let mut contents = fs::read(&path).ok()?;
        let (data, checksum) = contents.split_last_chunk()?;
        if sha256(&[key, data]) != *checksum {
            return None;
        }
        contents.truncate(data.len());
        let _read_only_cache = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(contents)
    }

    pub fn put(&self, key: &[u8], data: &[u8]) -> io::Result<()> {
        let folder = self.0.as_ref().ok_or_else(|| io::Error::other("the user has no cache folder"))?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if !is_private(folder) {
            return Err(io::Error::other(format!("other users can write to {}", folder.display())));
        }
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(data)?;
        file.write_all(&sha256(&[key, data]))?;
        file.persist(folder.join(file_name(key)))?;
        prune(folder)
    }
}

fn file_name(key: &[u8]) -> String {
    hex::encode(sha256(&[key]))
}

/// A cached artifact is native code, so whoever can write it can run anything as the host.
fn is_private(folder: &Path) -> bool {
    let me = rustix::process::geteuid().as_raw();
    folder.metadata().is_ok_and(|folder| (folder.uid() == me || folder.uid() == 0) && folder.mode() & 0o022 == 0)
}

/// Removes the least recently used files beyond the size limit.
fn prune(folder: &Path) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| entry.metadata().ok().map(|file| (file.mtime(), file.len(), entry.path()));
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    files.sort_unstable_by(|a, b| b.cmp(a));
    let mut total = 0;
    for (_, size, path) in files {
        total += size;
        if total > MAX_BYTES {
            let _another_host_was_first = fs::remove_file(path);
        }
    }
    Ok(())
}
