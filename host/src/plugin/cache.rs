//! Files that save work. Each ends with a checksum and appears by a rename, so damage and concurrent hosts cost at most
//! a recompilation or a pull.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::Xxh3Default;

use crate::digest::sha256;

const MAX_BYTES: u64 = 2 << 30;
const CODE_CHECKSUM_BYTES: usize = 16;

#[derive(Clone)]
pub struct Cache(Option<PathBuf>);

impl Cache {
    pub fn new(cache_dir: Option<PathBuf>) -> Self {
        // A folder of our own, so that pruning can never touch anyone else's files.
        Self(cache_dir.map(|folder| folder.join("artifacts")))
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let mut contents = Vec::new();
        self.open(key)?.read_to_end(&mut contents).ok()?;
        let checksum = contents.split_off(contents.len().checked_sub(size_of::<crate::digest::Hash>())?);
        (checksum == sha256(&[key, &contents])).then_some(contents)
    }

    pub fn put(&self, key: &[u8], data: &[u8]) -> io::Result<()> {
        self.write(key, data, &sha256(&[key, data]))
    }

    /// A file that starts with whole compiled code. That has tens of megabytes and is checked at every start, so its
    /// checksum is a quick one, and it is not kept in memory.
    pub fn open_code(&self, key: &[u8]) -> Option<File> {
        let file = self.open(key)?;
        let length = file.metadata().ok()?.len().checked_sub(CODE_CHECKSUM_BYTES as u64)?;
        let (mut reader, mut stored) = (BufReader::with_capacity(64 << 10, &file), [0; CODE_CHECKSUM_BYTES]);
        let found = code_checksum(key, reader.by_ref().take(length)).ok()?;
        reader.read_exact(&mut stored).ok()?;
        (found == stored).then_some(file)
    }

    pub fn put_code(&self, key: &[u8], code: &[u8]) -> io::Result<()> {
        self.write(key, code, &code_checksum(key, code)?)
    }

    fn open(&self, key: &[u8]) -> Option<File> {
        let folder = self.0.as_ref().filter(|folder| is_private(folder))?;
        let file = File::open(folder.join(file_name(key))).ok()?;
        let _read_only_cache = file.set_modified(SystemTime::now());
        Some(file)
    }

    fn write(&self, key: &[u8], data: &[u8], checksum: &[u8]) -> io::Result<()> {
        let folder = self.0.as_ref().ok_or_else(|| io::Error::other("the user has no cache folder"))?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if !is_private(folder) {
            return Err(io::Error::other(format!("other users can write to {}", folder.display())));
        }
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(data)?;
        file.write_all(checksum)?;
        file.persist(folder.join(file_name(key)))?;
        prune(folder)
    }
}

fn code_checksum(key: &[u8], mut code: impl BufRead) -> io::Result<[u8; CODE_CHECKSUM_BYTES]> {
    let mut hasher = Xxh3Default::new();
    hasher.update(key);
    io::copy(&mut code, &mut hasher)?;
    Ok(hasher.digest128().to_le_bytes())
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
