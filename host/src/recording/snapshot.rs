//! Notes files as they are just before an iteration first touches them.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::recorder::Recorder;
use crate::scenario::{Data, FileEntry, FileNeed, LATEST_SECOND, Time, guest_path};

/// As Linux allows.
const MAX_LINKS: usize = 40;
/// What an entry is taken to cost beside its path and contents.
const ENTRY_BYTES: usize = 128;

struct GrantedFolder<'a> {
    recorder: &'a Recorder,
    handle: &'a File,
    guest_name: &'a Path,
}

/// Notes `path` in a granted folder, and all that leads to it. It waits for the file system.
pub fn snapshot(recorder: &Recorder, handle: &File, guest_name: &Path, path: &Path, need: FileNeed) {
    let folder = GrantedFolder { recorder, handle, guest_name };
    let _the_plugin_meets_it_too = folder.follow(path).map(|(path, entry)| match need {
        FileNeed::Moving if entry.folder => folder.note_tree(path),
        FileNeed::Contents | FileNeed::Moving if entry.size.is_some() && entry.text.is_none() => {
            folder.note_contents(&path)
        }
        FileNeed::Overwriting if entry.size.is_some() => {
            let key = guest_path(guest_name, path);
            recorder.notes().scenario.files.0.entry(key).and_modify(|entry| _ = entry.text.get_or_insert_default());
            Ok(())
        }
        FileNeed::Listing if entry.folder && !entry.listed => folder.note_listing(&path).map(drop),
        _ => Ok(()),
    });
}

impl GrantedFolder<'_> {
    /// Gives where the path leads, with no link left in it.
    fn follow(&self, path: &Path) -> Option<(PathBuf, FileEntry)> {
        let (mut here, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
        loop {
            let entry = self.note_entry(&here)?;
            if let Some(target) = entry.link {
                links += 1;
                here.pop();
                rest = (links <= MAX_LINKS).then(|| target.join(rest))?;
                continue;
            }
            let mut parts = rest.components();
            match parts.next() {
                None => return Some((here, entry)),
                Some(Component::CurDir) => {}
                Some(Component::Normal(name)) if entry.folder => here.push(name),
                Some(Component::ParentDir) if here.pop() => {}
                Some(_) => return None,
            }
            rest = parts.as_path().to_owned();
        }
    }

    /// Gives the entry, with any contents left out.
    fn note_entry(&self, path: &Path) -> Option<FileEntry> {
        let key = guest_path(self.guest_name, path);
        let outline = |entry: &FileEntry| FileEntry {
            text: entry.text.as_ref().map(|_| Data::default()),
            link: entry.link.clone(),
            ..*entry
        };
        if let Some(known) = self.recorder.notes().scenario.files.0.get(&key) {
            return Some(outline(known));
        }
        let entry = match self.open(path, OFlags::PATH) {
            Ok(file) => describe(&file, &file.metadata().ok()?)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => FileEntry { absent: true, ..FileEntry::default() },
            Err(_) => return None,
        };
        let mut notes = self.recorder.notes();
        let fits = key.to_str().is_some_and(|key| notes.make_room(ENTRY_BYTES + key.len()));
        fits.then(|| outline(notes.scenario.files.0.entry(key).or_insert(entry)))
    }

    /// A file that is too large is left out alone, since a replay may not need it.
    fn note_contents(&self, path: &Path) -> io::Result<()> {
        let key = guest_path(self.guest_name, path);
        let size = {
            let notes = self.recorder.notes();
            notes.scenario.files.0.get(&key).and_then(|entry| entry.size).filter(|size| *size <= notes.room() as u64)
        };
        let Some(size) = size else { return Ok(()) };
        // What the iteration has appended since, it will append again.
        let mut contents = Vec::with_capacity(size as usize);
        self.open(path, OFlags::RDONLY | OFlags::NONBLOCK)?.take(size).read_to_end(&mut contents)?;
        let mut notes = self.recorder.notes();
        if notes.make_room(contents.len())
            && let Some(entry) = notes.scenario.files.0.get_mut(&key)
        {
            entry.size = Some(size).filter(|size| *size != contents.len() as u64);
            entry.text = Some(Data(contents));
        }
        Ok(())
    }

    /// A replay moves the folder too, and must then find in it whatever the iteration went on to read.
    fn note_tree(&self, root: PathBuf) -> io::Result<()> {
        let mut paths = vec![root];
        while let Some(path) = paths.pop().filter(|_| !self.recorder.notes().is_cut) {
            match self.note_entry(&path) {
                Some(FileEntry { folder: true, .. }) => paths.extend(self.note_listing(&path)?),
                Some(FileEntry { size: Some(_), text: None, .. }) => self.note_contents(&path)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Gives what the folder holds.
    fn note_listing(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let mut held = Vec::new();
        let folder = self.open(path, OFlags::PATH | OFlags::DIRECTORY)?;
        for entry in std::fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd()))? {
            let inside = path.join(entry?.file_name());
            if self.note_entry(&inside).is_none() && self.recorder.notes().is_cut {
                return Ok(held);
            }
            held.push(inside);
        }
        let key = guest_path(self.guest_name, path);
        self.recorder.notes().scenario.files.0.entry(key).and_modify(|entry| entry.listed = true);
        Ok(held)
    }

    /// Follows no link, so that it cannot leave the folder whatever is swapped meanwhile.
    fn open(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let (flags, resolve) =
            (flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        Ok(rustix::fs::openat2(self.handle, Path::new(".").join(path), flags, Mode::empty(), resolve)?.into())
    }
}

/// `None` for a pipe, a socket or a device.
fn describe(file: &File, metadata: &Metadata) -> Option<FileEntry> {
    let modified = metadata.modified().ok().and_then(|time| jiff::Timestamp::try_from(time).ok());
    let modified = modified.filter(|time| (0..LATEST_SECOND).contains(&time.as_second())).map(Time);
    let entry = FileEntry { modified, ..FileEntry::default() };
    if metadata.is_symlink() {
        let target = rustix::fs::readlinkat(file, "", Vec::new()).ok()?.into_string().ok()?;
        Some(FileEntry { link: Some(target.into()), ..FileEntry::default() })
    } else if metadata.is_dir() {
        Some(FileEntry { folder: true, ..entry })
    } else {
        metadata.is_file().then_some(FileEntry { size: Some(metadata.len()), ..entry })
    }
}
