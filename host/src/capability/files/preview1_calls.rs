//! The calls of WASI preview 1 that name paths, or may wait for a disk.

use wasmtime::{Linker, Result};
use wasmtime_wasi::p1::types::{Oflags, Rights};

use super::Files;
use super::paths::{FileUse, Place};
use crate::capability::preview1::{self, stand_in};
use crate::capability::unit::Access;

/// A longer path is refused by the system.
const MAX_PATH_BYTES: u32 = 4096;

pub fn link<T: Send + 'static>(linker: &mut Linker<T>, access: fn(&mut T) -> Access<'_, Files>) -> Result<()> {
    macro_rules! on_path {
        ($name:ident($($argument:ident: $type:ty),+), $folder:ident / $path:ident $length:ident, $purpose:expr) => {
            stand_in!(linker, access, $name($($argument: $type),+), |files, memory, call| {
                let place = place(files, memory, $folder, $path, $length);
                files.run(place.as_ref(), $purpose, call(memory)).await
            })
        };
    }

    on_path!(path_filestat_get(folder: i32, flags: i32, path: i32, length: i32, out: i32), folder / path length, FileUse::LOOK);
    on_path!(path_readlink(folder: i32, path: i32, length: i32, out: i32, room: i32, used: i32), folder / path length, FileUse::LOOK);
    on_path!(path_create_directory(folder: i32, path: i32, length: i32), folder / path length, FileUse::CREATE);
    on_path!(path_symlink(target: i32, size: i32, folder: i32, path: i32, length: i32), folder / path length, FileUse::CREATE);
    on_path!(path_unlink_file(folder: i32, path: i32, length: i32), folder / path length, FileUse::REMOVE);
    on_path!(path_remove_directory(folder: i32, path: i32, length: i32), folder / path length, FileUse::REMOVE_FOLDER);
    stand_in!(linker, access, fd_read(file: i32, buffers: i32, count: i32, out: i32), |files, memory, call| {
        files.on_handle(file as u32, call(memory)).await
    });
    stand_in!(linker, access, fd_write(file: i32, buffers: i32, count: i32, out: i32), |files, memory, call| {
        files.on_handle(file as u32, call(memory)).await
    });
    stand_in!(
        linker,
        access,
        fd_readdir(folder: i32, out: i32, room: i32, cookie: i64, used: i32),
        |files, memory, call| files.run(files.place(folder as u32, "").as_ref(), FileUse::LIST, call(memory)).await
    );
    stand_in!(
        linker,
        access,
        path_link(folder: i32, flags: i32, path: i32, length: i32, new_folder: i32, new_path: i32, new_length: i32),
        |files, memory, call| {
            let (from, to) =
                (place(files, memory, folder, path, length), place(files, memory, new_folder, new_path, new_length));
            files.run(to.as_ref(), FileUse::CREATE, files.run(from.as_ref(), FileUse::LINK, call(memory))).await
        }
    );
    stand_in!(
        linker,
        access,
        path_rename(folder: i32, path: i32, length: i32, new_folder: i32, new_path: i32, new_length: i32),
        |files, memory, call| {
            let (from, to) =
                (place(files, memory, folder, path, length), place(files, memory, new_folder, new_path, new_length));
            files.run(to.as_ref(), FileUse::REPLACE, files.run(from.as_ref(), FileUse::MOVE, call(memory))).await
        }
    );
    stand_in!(
        linker,
        access,
        path_open(
            folder: i32,
            lookup: i32,
            path: i32,
            length: i32,
            open_flags: i32,
            rights: i64,
            inherited: i64,
            flags: i32,
            out: i32,
        ),
        |files, memory, call| {
            let (wanted, open_flags) =
                (Rights::from_bits_truncate(rights as u64), Oflags::from_bits_truncate(open_flags as u16));
            let purpose = FileUse::open(
                wanted.contains(Rights::FD_READ),
                wanted.contains(Rights::FD_WRITE),
                open_flags.contains(Oflags::TRUNC),
            );
            let place = place(files, memory, folder, path, length);
            let errno = files.run(place.as_ref(), purpose, call(memory)).await?;
            if let Some(handle) =
                preview1::slice(memory, out as u32, 4).and_then(|bytes| bytes.first_chunk()).filter(|_| errno == 0)
            {
                files.name(u32::from_le_bytes(*handle), place);
            }
            Ok(errno)
        }
    );
    Ok(())
}

fn place(files: &Files, memory: &mut [u8], folder: i32, path: i32, length: i32) -> Option<Place> {
    let path = preview1::slice(memory, path as u32, (length as u32).min(MAX_PATH_BYTES))?;
    files.place(folder as u32, str::from_utf8(path).ok()?)
}
