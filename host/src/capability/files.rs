//! `wasi:filesystem`: granted folders, and a cap on the calls that killed instances leave stuck in them.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use anyhow::Context;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use wasmtime::component::{Linker, Resource, ResourceTable};
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::filesystem::WasiFilesystemView;
use wasmtime_wasi::p2::bindings::filesystem::types::{DirectoryEntryStream, ErrorCode, HostDirectoryEntryStream};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};
use wasmtime_wasi_http::WasiHttpView;

use super::unit::{Access, Capability, GrantContext, InstanceContext};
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
type FolderId = Option<(u64, u64)>;

/// The files of dropped instances. A call keeps its file alive for as long as it keeps its thread.
#[derive(Default)]
struct StuckCalls(Mutex<Vec<Weak<File>>>);

#[derive(Default)]
pub struct Files {
    opened: Option<(Arc<InstanceContext>, Vec<FolderId>)>,
    stuck: Option<Arc<StuckCalls>>,
    held_at_the_end: Vec<Weak<File>>,
}

impl Capability for Files {
    type Grant = FilesGrant;

    const SETTINGS: &[&str] = &["dir"];

    /// WASI cannot spell a name that is not UTF-8, and guests' libraries drop a whole listing at its error for one.
    fn link<T: WasiHttpView + 'static>(
        linker: &mut Linker<T>,
        access: fn(&mut T) -> Access<'_, Self>,
    ) -> wasmtime::Result<()> {
        let mut types = linker.allow_shadowing(true).instance("wasi:filesystem/types@0.2.12")?;
        types.func_wrap_async(
            "[method]directory-entry-stream.read-directory-entry",
            move |mut store, (stream,): (Resource<DirectoryEntryStream>,)| {
                Box::new(async move {
                    let Access { capability, wasi } = access(store.data_mut());
                    loop {
                        match wasi.filesystem().read_directory_entry(Resource::new_borrow(stream.rep())).await {
                            Err(error) if error.downcast_ref() == Some(&ErrorCode::IllegalByteSequence) => {
                                capability.note_skipped_name()
                            }
                            Err(error) => return Ok((Err(error.downcast()?),)),
                            Ok(entry) => return Ok((Ok(entry),)),
                        }
                    }
                })
            },
        )?;
        linker.allow_shadowing(false);
        Ok(())
    }

    fn grant(context: &GrantContext<'_>, previous: Option<&FilesGrant>) -> Result<FilesGrant, Error> {
        let resolved: Vec<_> = context.settings.dir.iter().map(resolve).collect();
        let problems: Vec<_> = resolved.iter().filter_map(|dir| Some(format!("{:#}", dir.as_ref().err()?))).collect();
        if !problems.is_empty() {
            return Err(Error::setting("dir", problems.join("; ")));
        }
        let stuck = previous.map(|previous| previous.stuck.clone()).unwrap_or_default();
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
        let open = move || {
            let ids = identify(&settings.dir);
            open_all(&settings.dir, &at_load, &private, &mut builder).map(|()| (builder, ids))
        };
        let (builder, ids) =
            Box::pin(instance.threads.run(open)).await?.map_err(|error| Failure::retry(format!("dir: {error:#}")))?;
        *wasi = *builder;
        Ok(Self {
            opened: Some((instance.clone(), ids)),
            stuck: Some(grant.stuck.clone()),
            held_at_the_end: Vec::new(),
        })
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

impl Files {
    fn note_skipped_name(&self) {
        let message = "a granted folder has a name that is not UTF-8, which the plugin cannot see; rename it";
        self.opened.iter().for_each(|(instance, _)| instance.complain(message.into(), EventKind::warning));
    }

    /// Whether a granted path now names another folder than the one that the instance has, if it has any.
    #[inline]
    pub fn have_moved(&self) -> Option<BoxFuture<'static, bool>> {
        let (instance, ids) = self.opened.clone()?;
        let settings = instance.settings.clone();
        Some(Box::pin(
            async move { instance.threads.run(move || identify(&settings.dir) != ids).await.unwrap_or(true) },
        ))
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

fn identify(dirs: &[DirGrant]) -> Vec<FolderId> {
    dirs.iter().map(|dir| dir.host.metadata().ok().map(|folder| (folder.dev(), folder.ino()))).collect()
}

/// Opens what the paths name now. What has changed since the load is checked again.
fn open_all(
    dirs: &[DirGrant],
    at_load: &[DirGrant],
    private: &[PathBuf],
    wasi: &mut WasiCtxBuilder,
) -> anyhow::Result<()> {
    for (dir, before) in dirs.iter().zip(at_load) {
        let (now, shown) = (resolve(dir)?.host, dir.host.display());
        if now != before.host {
            let overlaps = |folder: &PathBuf| folder.starts_with(&now) || now.starts_with(folder);
            anyhow::ensure!(
                !private.iter().any(overlaps),
                "{shown} now overlaps data-dir or cache-dir; point it elsewhere"
            );
            let writable = at_load.iter().filter(|other| other.writable).map(|other| &other.host);
            let parents: Vec<_> = dir
                .host
                .ancestors()
                .skip(1)
                .filter_map(|parent| Path::new(".").join(parent).canonicalize().ok())
                .collect();
            let mut holders = writable.filter(|root| {
                parents.iter().map(PathBuf::as_path).chain(before.host.parent()).any(|parent| parent.starts_with(root))
            });
            anyhow::ensure!(
                holders.all(|root| now.starts_with(root)),
                "{shown} now leads out of a folder in which the plugin can make links; reload if that is meant"
            );
        }
        let permissions = if dir.writable { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
        wasi.preopened_dir(now, &dir.guest, permissions)
            .map_err(|error| anyhow::anyhow!("cannot open {shown}: {error}"))?;
    }
    Ok(())
}
