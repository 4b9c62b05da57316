//! `wasi:filesystem`: granted folders, and a cap on the calls that killed instances leave stuck in them.

mod calls;
mod paths;
mod preview1_calls;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use anyhow::Context;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use wasmtime::component::{Linker, ResourceTable};
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};
use wasmtime_wasi_http::WasiHttpView;

use self::paths::{FileUse, Paths, Place};
use super::InstanceContext;
use super::unit::{Access, Capability, GrantContext};
use crate::config::DirGrant;
use crate::error::Error;
use crate::event::EventKind;
use crate::outcome::Failure;

/// A loop gets no new instance while this many of its calls are stuck, beyond one for each lane.
const SPARE_STUCK_CALLS: usize = 64;

pub struct FilesGrant {
    /// With their links resolved.
    dirs: Arc<[DirGrant]>,
    /// The host's own folders, to which no link may come to lead.
    private: OnceLock<Arc<[PathBuf]>>,
    stuck: Arc<StuckCalls>,
}

/// A folder's device and inode, which no other has while it is open.
type FolderId = (u64, u64);

/// The files of dropped instances. A call keeps its file alive for as long as it keeps its thread.
#[derive(Default)]
struct StuckCalls(Mutex<Vec<Weak<File>>>);

#[derive(Default)]
pub struct Files {
    /// None where no folder is granted.
    opened: Option<Arc<OpenFolders>>,
    paths: Option<Box<Paths>>,
    held_at_the_end: Vec<Weak<File>>,
}

struct OpenFolders {
    instance: Arc<InstanceContext>,
    ids: Vec<FolderId>,
    stuck: Arc<StuckCalls>,
}

impl Capability for Files {
    type Grant = FilesGrant;

    const SETTINGS: &[&str] = &["dir"];

    fn link<T: WasiHttpView + 'static>(
        linker: &mut Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        calls::link(linker, access)
    }

    fn link_preview1<T: Send + 'static>(
        linker: &mut wasmtime::Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        preview1_calls::link(linker, access)
    }

    fn grant(context: &GrantContext<'_>, previous: Option<&FilesGrant>) -> Result<FilesGrant, Error> {
        let resolved: Vec<_> = context.settings.dir.iter().map(resolve).collect();
        let problems: Vec<_> = resolved.iter().filter_map(|dir| Some(format!("{:#}", dir.as_ref().err()?))).collect();
        if !problems.is_empty() {
            return Err(Error::setting("dir", problems.join("; ")));
        }
        let stuck = previous.map_or_default(|previous| previous.stuck.clone());
        Ok(FilesGrant { dirs: resolved.into_iter().flatten().collect(), private: OnceLock::new(), stuck })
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
        let (settings, at_load) = (instance.settings.clone(), grant.dirs.clone());
        let private = grant.private.get().cloned().unwrap_or_default();
        let mut builder = Box::new(std::mem::replace(wasi, WasiCtxBuilder::new()));
        let open = move || open_all(&settings.dir, &at_load, &private, &mut builder).map(|opened| (builder, opened));
        let (builder, (ids, folders)) =
            Box::pin(instance.threads.run(open)).await?.map_err(|error| Failure::retry(format!("dir: {error:#}")))?;
        *wasi = *builder;
        let opened = OpenFolders { instance: instance.clone(), ids, stuck: grant.stuck.clone() };
        let paths = Some(Box::new(Paths::new(instance.clone(), folders)));
        Ok(Self { opened: Some(Arc::new(opened)), paths, held_at_the_end: Vec::new() })
    }

    /// Whether a granted path now names another folder than the one that the instance has.
    #[inline]
    fn probe_staleness(&self) -> Option<BoxFuture<'static, bool>> {
        let opened = self.opened.clone()?;
        let threads = opened.instance.threads.clone();
        let have_moved = move || {
            let now = opened.instance.settings.dir.iter().map(|dir| dir.host.metadata().ok().map(identify));
            now.ne(opened.ids.iter().copied().map(Some))
        };
        Some(Box::pin(async move { threads.run(have_moved).await.unwrap_or(true) }))
    }

    fn detach(&mut self, table: &mut ResourceTable) {
        if self.opened.is_some() {
            let descriptors = table.iter_mut().filter_map(|(_, entry)| entry.into_entry_mut().downcast_ref());
            self.held_at_the_end.extend(descriptors.map(|descriptor| match descriptor {
                Descriptor::File(file) => Arc::downgrade(&file.file),
                Descriptor::Dir(dir) => Arc::downgrade(&dir.dir),
            }));
        }
    }
}

impl Files {
    fn place(&self, folder: u32, path: &str) -> Option<Place> {
        self.paths.as_ref()?.place(folder, path)
    }

    fn name(&mut self, handle: u32, place: Option<Place>) {
        if let Some(paths) = &mut self.paths {
            paths.name(handle, place);
        }
    }

    async fn run<T>(&self, place: Option<&Place>, purpose: FileUse, call: impl Future<Output = T>) -> T {
        match self.paths.as_ref().zip(place) {
            Some((paths, place)) => paths.run(place, purpose, call).await,
            None => call.await,
        }
    }

    async fn on_handle<T>(&self, handle: u32, call: impl Future<Output = T>) -> T {
        match self.paths.as_ref().and_then(|paths| paths.awaited(handle)) {
            Some((instance, awaited)) => instance.awaiting(awaited, call).await,
            None => call.await,
        }
    }

    fn note_skipped_name(&self) {
        let message = "a granted folder has a name that is not UTF-8, which the plugin cannot see; rename it";
        self.opened.iter().for_each(|opened| opened.instance.complain(message.into(), EventKind::warning));
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let Some(opened) = &self.opened else { return };
        self.held_at_the_end.retain(|file| file.strong_count() > 0);
        self.held_at_the_end.sort_by_key(Weak::as_ptr);
        self.held_at_the_end.dedup_by_key(|file| file.as_ptr());
        opened.stuck.0.lock().append(&mut self.held_at_the_end);
    }
}

impl FilesGrant {
    pub fn keep_out_of(&self, private: Arc<[PathBuf]>) {
        let _known_already = self.private.set(private);
    }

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

fn identify(folder: std::fs::Metadata) -> FolderId {
    (folder.dev(), folder.ino())
}

/// Whether one of two resolved paths holds the other.
pub fn overlaps(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// Opens what the paths name now. What has changed since the load is checked again.
fn open_all(
    dirs: &[DirGrant],
    at_load: &[DirGrant],
    private: &[PathBuf],
    wasi: &mut WasiCtxBuilder,
) -> anyhow::Result<(Vec<FolderId>, Vec<File>)> {
    let (mut ids, mut folders) = (Vec::new(), Vec::new());
    for (dir, before) in dirs.iter().zip(at_load) {
        let cannot_open = || format!("cannot open the folder {}", dir.host.display());
        let folder = rustix::fs::open(&dir.host, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let folder = File::from(folder.with_context(cannot_open)?);
        // The name is not used again, or another lane could swap it for a link after the check.
        let handle = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        let now = handle.read_link().context("granted folders need /proc")?;
        if now != before.host {
            check_move(&dir.host, &before.host, &now, at_load, private)?;
        }
        let permissions = if dir.writable { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
        wasi.preopened_dir(handle, &dir.guest, permissions).map_err(anyhow::Error::from).with_context(cannot_open)?;
        ids.push(identify(folder.metadata()?));
        folders.push(folder);
    }
    Ok((ids, folders))
}

/// Checks a path that led to `before` at the load, and leads to `now`.
fn check_move(path: &Path, before: &Path, now: &Path, at_load: &[DirGrant], private: &[PathBuf]) -> anyhow::Result<()> {
    let shown = path.display();
    anyhow::ensure!(
        !private.iter().any(|folder| overlaps(folder, now)),
        "{shown} now overlaps data-dir or cache-dir; point it elsewhere"
    );
    let resolved = path.ancestors().skip(1).filter_map(|parent| Path::new(".").join(parent).canonicalize().ok());
    let parents: Vec<_> = resolved.chain(before.parent().map(Path::to_owned)).collect();
    let writable = at_load.iter().filter(|other| other.writable).map(|other| &other.host);
    let mut holders = writable.filter(|root| parents.iter().any(|parent| parent.starts_with(root)));
    anyhow::ensure!(
        holders.all(|root| now.starts_with(root)),
        "{shown} now leads out of a folder in which the plugin can make links; reload if that is meant"
    );
    Ok(())
}
