//! Native code that the compiler has made, in memory or in the cache.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;

use wasmtime::component::Component;
use wasmtime::{Engine, Module, Result};

/// ext4, XFS, Btrfs, F2FS, ZFS, overlayfs and tmpfs, as `statfs` names them.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x794c_7630, 0x0102_1994];

/// The output of this program's own compiler, or a file that was checked to be the same as such.
pub enum Artifact {
    New(Vec<u8>),
    Cached(File),
}

impl Artifact {
    pub fn component(&self, engine: &Engine) -> Result<Component> {
        // SAFETY: it holds what Wasmtime produced: either just now, or in a folder that only this user can write, with
        // a checksum that matched. The cache replaces and removes files, and never changes one.
        self.load(
            |path| unsafe { Component::deserialize_file(engine, path) },
            |bytes| unsafe { Component::deserialize(engine, bytes) },
        )
    }

    pub fn module(&self, engine: &Engine) -> Result<Module> {
        // SAFETY: as above.
        self.load(
            |path| unsafe { Module::deserialize_file(engine, path) },
            |bytes| unsafe { Module::deserialize(engine, bytes) },
        )
    }

    fn load<T>(&self, map: impl FnOnce(String) -> Result<T>, copy: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let mut file = match self {
            Self::New(bytes) => return copy(bytes),
            Self::Cached(file) => file,
        };
        // Over a network, a file that another machine prunes is gone from under its mappings. On a `noexec` mount, or
        // under SELinux, mapping it fails.
        if LOCAL_FILE_SYSTEMS.contains(&(rustix::fs::fstatfs(file)?.f_type as u32))
            && let Ok(mapped) = map(format!("/proc/self/fd/{}", file.as_raw_fd()))
        {
            return Ok(mapped);
        }
        let mut bytes = Vec::new();
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        copy(&bytes)
    }
}
