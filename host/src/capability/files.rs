//! `wasi:filesystem`: granted folders, and a cap on the calls that killed instances leave stuck in them.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::Context;
use parking_lot::Mutex;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use super::unit::{Capability, GrantContext, InstanceContext};
use crate::config::DirGrant;
use crate::error::Error;
use crate::outcome::Failure;

/// A loop gets no new instance while this many of its calls are stuck, beyond one for each lane.
const SPARE_STUCK_CALLS: usize = 64;

pub struct FilesGrant {
    /// With their links resolved.
    dirs: Arc<[DirGrant]>,
    stuck: Arc<StuckCalls>,
}

/// The files of dropped instances. A call keeps its file alive for as long as it keeps its thread.
#[derive(Default)]
struct StuckCalls(Mutex<Vec<Weak<File>>>);

#[derive(Default)]
pub struct Files {
    stuck: Option<Arc<StuckCalls>>,
    held_at_the_end: Vec<Weak<File>>,
}

impl Capability for Files {
    type Grant = FilesGrant;

    const SETTINGS: &[&str] = &["dir"];

    fn grant(context: &GrantContext<'_>, previous: Option<&FilesGrant>) -> Result<FilesGrant, Error> {
        let resolved: Vec<_> = context.settings.dir.iter().map(resolve).collect();
        let problems: Vec<_> = resolved.iter().filter_map(|dir| Some(format!("{:#}", dir.as_ref().err()?))).collect();
        if !problems.is_empty() {
            return Err(Error::setting("dir", problems.join("; ")));
        }
        let stuck = previous.map(|previous| previous.stuck.clone()).unwrap_or_default();
        Ok(FilesGrant { dirs: resolved.into_iter().flatten().collect(), stuck })
    }

    fn is_same(one: &FilesGrant, other: &FilesGrant) -> bool {
        one.dirs == other.dirs
    }

    async fn attach(
        grant: &FilesGrant,
        instance: &Arc<InstanceContext>,
        wasi: &mut WasiCtxBuilder,
    ) -> Result<Self, Failure> {
        if grant.dirs.is_empty() {
            return Ok(Self::default());
        }
        let stuck = grant.stuck.count();
        if stuck >= SPARE_STUCK_CALLS + instance.settings.lanes() as usize {
            return Err(Failure::retry(format!(
                "{stuck} file calls of its earlier iterations are still stuck, which is its share of the host's \
                 threads; look for a stalled mount or a pipe in what dir grants"
            )));
        }
        let (dirs, builder) = (grant.dirs.clone(), Box::new(std::mem::replace(wasi, WasiCtxBuilder::new())));
        *wasi = *Box::pin(instance.threads.run(move || open_all(&dirs, builder))).await??;
        Ok(Self { stuck: Some(grant.stuck.clone()), held_at_the_end: Vec::new() })
    }

    fn detach(&mut self, table: &mut ResourceTable) {
        if self.stuck.is_some() {
            let descriptors = table.iter_mut().filter_map(|entry| entry.downcast_ref());
            self.held_at_the_end.extend(descriptors.map(|descriptor| match descriptor {
                Descriptor::File(file) => Arc::downgrade(&file.file),
                Descriptor::Dir(dir) => Arc::downgrade(&dir.dir),
            }));
        }
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let Some(stuck) = &self.stuck else { return };
        self.held_at_the_end.retain(|file| file.strong_count() > 0);
        self.held_at_the_end.sort_by_key(Weak::as_ptr);
        self.held_at_the_end.dedup_by_key(|file| file.as_ptr());
        stuck.0.lock().append(&mut self.held_at_the_end);
    }
}

impl FilesGrant {
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.dirs.iter().map(|dir| dir.host.as_path())
    }
}

impl StuckCalls {
    fn count(&self) -> usize {
        let mut files = self.0.lock();
        files.retain(|file| file.strong_count() > 0);
        files.iter().map(Weak::strong_count).sum()
    }
}

fn resolve(grant: &DirGrant) -> anyhow::Result<DirGrant> {
    let shown = grant.host.display();
    let host = grant.host.canonicalize().with_context(|| format!("cannot open the folder {shown}"))?;
    anyhow::ensure!(host.is_dir(), "{shown} is not a folder; grant the folder that holds it");
    Ok(DirGrant { host, ..grant.clone() })
}

fn open_all(dirs: &[DirGrant], mut wasi: Box<WasiCtxBuilder>) -> Result<Box<WasiCtxBuilder>, Failure> {
    for dir in dirs {
        let permissions = if dir.writable { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
        wasi.preopened_dir(&dir.host, &dir.guest, permissions).map_err(|error| {
            Failure::retry(format!("cannot open {}, which dir grants: {error}", dir.host.display()))
        })?;
    }
    Ok(wasi)
}
