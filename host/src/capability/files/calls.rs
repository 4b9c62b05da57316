//! The calls of `wasi:filesystem` that name paths, or may wait for a disk.

use wasmtime::Result;
use wasmtime::component::{Linker, Resource, ResourceType};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemView};
use wasmtime_wasi::p2::FsResult;
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, DirectoryEntry, DirectoryEntryStream, ErrorCode, HostDescriptor, HostDirectoryEntryStream,
    OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::pipe::{ClosedInputStream, ClosedOutputStream};

use super::Files;
use super::paths::FileUse;
use crate::capability::unit::Access;

type Handle = Resource<Descriptor>;

/// What the guest holds as a [`DirectoryEntryStream`]. It is sorted, so that it is the same on any disk.
struct Listing(std::vec::IntoIter<DirectoryEntry>);

pub fn link<T: Send + 'static>(linker: &mut Linker<T>, access: fn(&mut T) -> Access<'_, Files>) -> Result<()> {
    linker.allow_shadowing(true).instance("wasi:filesystem/preopens@0.2.12")?.func_wrap(
        "get-directories",
        move |mut store, ()| {
            let Access { capability, wasi } = access(store.data_mut());
            let folders = preopens::Host::get_directories(&mut wasi.filesystem())?;
            for (grant, (folder, _)) in folders.iter().enumerate() {
                capability.paths.iter_mut().for_each(|paths| paths.name_granted_folder(folder.rep(), grant));
            }
            Ok((folders,))
        },
    )?;

    let mut types = linker.instance("wasi:filesystem/types@0.2.12")?;
    macro_rules! on_path {
        ($name:literal, $method:ident($($argument:ident: $type:ty),*), $folder:ident / $path:ident, $purpose:expr) => {
            types.func_wrap_async(concat!("[method]descriptor.", $name), move |mut store, ($($argument,)*): ($($type,)*)| {
                Box::new(async move {
                    let Access { capability, wasi } = access(store.data_mut());
                    let (place, mut files) = (capability.place($folder.rep(), &$path), wasi.filesystem());
                    for_guest(capability.run(place.as_ref(), $purpose, files.$method($($argument),*)).await)
                })
            })?
        };
    }
    on_path!("stat-at", stat_at(folder: Handle, flags: PathFlags, path: String), folder / path, FileUse::LOOK);
    on_path!("readlink-at", readlink_at(folder: Handle, path: String), folder / path, FileUse::LOOK);
    on_path!("create-directory-at", create_directory_at(folder: Handle, path: String), folder / path, FileUse::CREATE);
    on_path!("symlink-at", symlink_at(folder: Handle, target: String, path: String), folder / path, FileUse::CREATE);
    on_path!("unlink-file-at", unlink_file_at(folder: Handle, path: String), folder / path, FileUse::REMOVE);
    on_path!(
        "remove-directory-at",
        remove_directory_at(folder: Handle, path: String),
        folder / path,
        FileUse::REMOVE_FOLDER
    );

    types.func_wrap_async(
        "[method]descriptor.rename-at",
        move |mut store, (folder, path, new_folder, new_path): (Handle, String, Handle, String)| {
            Box::new(async move {
                let Access { capability, wasi } = access(store.data_mut());
                let (from, to) = (capability.place(folder.rep(), &path), capability.place(new_folder.rep(), &new_path));
                let mut files = wasi.filesystem();
                let rename =
                    capability.run(from.as_ref(), FileUse::MOVE, files.rename_at(folder, path, new_folder, new_path));
                for_guest(capability.run(to.as_ref(), FileUse::REPLACE, rename).await)
            })
        },
    )?;
    types.func_wrap_async(
        "[method]descriptor.link-at",
        move |mut store, (folder, flags, path, new_folder, new_path): (Handle, PathFlags, String, Handle, String)| {
            Box::new(async move {
                let Access { capability, wasi } = access(store.data_mut());
                let (from, to) = (capability.place(folder.rep(), &path), capability.place(new_folder.rep(), &new_path));
                let mut files = wasi.filesystem();
                let link = files.link_at(folder, flags, path, new_folder, new_path);
                for_guest(
                    capability
                        .run(to.as_ref(), FileUse::CREATE, capability.run(from.as_ref(), FileUse::LINK, link))
                        .await,
                )
            })
        },
    )?;
    types.func_wrap_async(
        "[method]descriptor.open-at",
        move |mut store,
              (folder, path_flags, path, open_flags, flags): (
            Handle,
            PathFlags,
            String,
            OpenFlags,
            DescriptorFlags,
        )| {
            Box::new(async move {
                let Access { capability, wasi } = access(store.data_mut());
                let (reads, writes) = (flags.contains(DescriptorFlags::READ), flags.contains(DescriptorFlags::WRITE));
                let purpose = FileUse::open(reads, writes, open_flags.contains(OpenFlags::TRUNCATE));
                let (place, mut files) = (capability.place(folder.rep(), &path), wasi.filesystem());
                let opened = capability
                    .run(place.as_ref(), purpose, files.open_at(folder, path_flags, path, open_flags, flags))
                    .await;
                for_guest(opened.inspect(|opened| capability.name(opened.rep(), place)))
            })
        },
    )?;

    types.func_wrap_async("[method]descriptor.set-size", move |mut store, (file, size): (Handle, u64)| {
        Box::new(async move {
            let Access { capability, wasi } = access(store.data_mut());
            let (place, mut files) = (capability.place(file.rep(), ""), wasi.filesystem());
            for_guest(capability.run(place.as_ref(), FileUse::RESIZE, files.set_size(file, size)).await)
        })
    })?;

    macro_rules! on_handle {
        ($name:literal, $method:ident($($argument:ident: $type:ty),*)) => {
            types.func_wrap_async(concat!("[method]descriptor.", $name), move |mut store, (file, $($argument,)*): (Handle, $($type,)*)| {
                Box::new(async move {
                    let Access { capability, wasi } = access(store.data_mut());
                    for_guest(capability.on_handle(file.rep(), wasi.filesystem().$method(file, $($argument),*)).await)
                })
            })?
        };
    }
    on_handle!("read", read(length: u64, offset: u64));
    on_handle!("write", write(bytes: Vec<u8>, offset: u64));
    on_handle!("stat", stat());
    on_handle!("sync", sync());
    on_handle!("sync-data", sync_data());

    macro_rules! opens_stream {
        ($name:literal, $method:ident($($argument:ident: $type:ty),*), $closed:ident) => {
            types.func_wrap(concat!("[method]descriptor.", $name), move |mut store, (file, $($argument,)*): (Handle, $($type,)*)| {
                let Access { capability, wasi } = access(store.data_mut());
                let awaited = capability.paths.as_ref().and_then(|paths| paths.awaited(file.rep()));
                let opened = wasi.filesystem().$method(file, $($argument),*);
                if let (Ok(handle), Some((instance, awaited))) = (&opened, awaited) {
                    let stream = wasi.ctx().table.get_mut(handle)?;
                    *stream = instance.named(awaited(), std::mem::replace(stream, Box::new($closed)));
                }
                for_guest(opened)
            })?
        };
    }
    opens_stream!("read-via-stream", read_via_stream(offset: u64), ClosedInputStream);
    opens_stream!("write-via-stream", write_via_stream(offset: u64), ClosedOutputStream);
    opens_stream!("append-via-stream", append_via_stream(), ClosedOutputStream);

    types.func_wrap_async("[method]descriptor.read-directory", move |mut store, (folder,): (Handle,)| {
        Box::new(async move { for_guest(list(access(store.data_mut()), folder).await) })
    })?;
    types.func_wrap(
        "[method]directory-entry-stream.read-directory-entry",
        move |mut store, (listing,): (Resource<DirectoryEntryStream>,)| {
            let mut access = access(store.data_mut());
            for_guest(Ok(access.table().get_mut(&Resource::<Listing>::new_borrow(listing.rep()))?.0.next()))
        },
    )?;
    types.resource("directory-entry-stream", ResourceType::host::<DirectoryEntryStream>(), move |mut store, listing| {
        Ok(access(store.data_mut()).table().delete(Resource::<Listing>::new_own(listing)).map(drop)?)
    })
}

async fn list(
    Access { capability, wasi }: Access<'_, Files>,
    folder: Handle,
) -> FsResult<Resource<DirectoryEntryStream>> {
    let (place, mut files) = (capability.place(folder.rep(), ""), wasi.filesystem());
    let stream = capability.run(place.as_ref(), FileUse::LIST, files.read_directory(folder)).await?;
    let mut entries = Vec::new();
    let listed = loop {
        match files.read_directory_entry(Resource::new_borrow(stream.rep())).await {
            Ok(Some(entry)) => entries.push(entry),
            Ok(None) => break Ok(()),
            // WASI cannot spell such a name, and guests' libraries drop a whole listing at its error for one.
            Err(error) if error.downcast_ref() == Some(&ErrorCode::IllegalByteSequence) => {
                capability.note_skipped_name()
            }
            // It was removed while the folder was being read.
            Err(error) if error.downcast_ref() == Some(&ErrorCode::NoEntry) => {}
            Err(error) => break Err(error),
        }
    };
    wasi.ctx().table.delete(stream)?;
    listed?;
    entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Ok(Resource::new_own(wasi.ctx().table.push(Listing(entries.into_iter()))?.rep()))
}

fn for_guest<T>(outcome: FsResult<T>) -> Result<(Result<T, ErrorCode>,)> {
    match outcome {
        Ok(value) => Ok((Ok(value),)),
        Err(error) => Ok((Err(error.downcast()?),)),
    }
}
