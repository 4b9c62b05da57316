//! Which path each of an instance's handles stands for, and what is done before and after a call on one.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::capability::InstanceContext;
use crate::capability::awaited::Awaited;
use crate::capability::inputs::Inputs;
use crate::recording::snapshot;
use crate::scenario::{FileNeed, guest_path};

/// Preview 1 numbers the granted folders from here, after the standard streams.
const FIRST_PREOPEN: u32 = 3;

pub struct Paths {
    instance: Arc<InstanceContext>,
    /// The granted folders, while they are recorded.
    folders: Arc<[File]>,
    handles: HashMap<u32, Place>,
}

/// A path in one of the granted folders.
#[derive(Clone)]
pub struct Place {
    grant: usize,
    path: PathBuf,
}

/// What a call does with a path.
#[derive(Clone, Copy)]
pub struct FileUse {
    verb: &'static str,
    need: FileNeed,
    changes: bool,
}

impl FileUse {
    pub const LOOK: Self = Self { verb: "looking at", need: FileNeed::Entry, changes: false };
    pub const LIST: Self = Self { verb: "listing", need: FileNeed::Listing, changes: false };
    pub const CREATE: Self = Self { verb: "creating", need: FileNeed::Entry, changes: true };
    pub const REMOVE: Self = Self { verb: "removing", need: FileNeed::Entry, changes: true };
    pub const REMOVE_FOLDER: Self = Self { verb: "removing", need: FileNeed::Listing, changes: true };
    pub const MOVE: Self = Self { verb: "moving", need: FileNeed::Moving, changes: true };
    pub const RESIZE: Self = Self { verb: "resizing", need: FileNeed::Entry, changes: true };
    pub const LINK: Self = Self { verb: "linking", need: FileNeed::Moving, changes: false };
    pub const REPLACE: Self = Self { verb: "replacing", need: FileNeed::Entry, changes: false };

    pub fn open(reads: bool, writes: bool, truncates: bool) -> Self {
        let need = match (truncates, reads) {
            (true, _) => FileNeed::Overwriting,
            (false, true) => FileNeed::Contents,
            (false, false) => FileNeed::Entry,
        };
        Self { verb: if writes || truncates { "writing" } else { "reading" }, need, changes: writes || truncates }
    }
}

impl Paths {
    pub fn new(instance: Arc<InstanceContext>, folders: Vec<File>) -> Self {
        let preopens = (FIRST_PREOPEN..).zip(0..instance.settings.dir.len());
        let handles = preopens.map(|(handle, grant)| (handle, Place { grant, path: PathBuf::new() })).collect();
        let folders = instance.inputs.recorder().map_or_default(|_| folders.into());
        Self { instance, folders, handles }
    }

    pub fn name_granted_folder(&mut self, handle: u32, grant: usize) {
        self.name(handle, Some(Place { grant, path: PathBuf::new() }));
    }

    /// A handle's number is used again once it is closed, so this also bounds their count.
    pub fn name(&mut self, handle: u32, place: Option<Place>) {
        match place {
            Some(place) => self.handles.insert(handle, place),
            None => self.handles.remove(&handle),
        };
    }

    pub fn place(&self, folder: u32, path: &str) -> Option<Place> {
        let folder = self.handles.get(&folder)?;
        let path = folder.path.join(path).components().filter(|part| *part != std::path::Component::CurDir).collect();
        Some(Place { grant: folder.grant, path })
    }

    /// The path that an open file or folder was opened by.
    pub fn awaited(&self, handle: u32) -> Option<(&Arc<InstanceContext>, impl Fn() -> Awaited)> {
        let Place { grant, path } = self.handles.get(&handle)?;
        Some((&self.instance, || {
            Awaited::File(guest_path(Path::new(&self.instance.settings.dir[*grant].guest), path.as_path()))
        }))
    }

    /// Runs a call on a path, after a recording has noted it or a script has checked it.
    pub async fn run<T>(&self, place: &Place, purpose: FileUse, call: impl Future<Output = T>) -> T {
        let InstanceContext { settings, inputs, threads, .. } = &*self.instance;
        let guest_name = Path::new(&settings.dir[place.grant].guest);
        let path = || guest_path(guest_name, &place.path);
        let describe = || format!("{} {}", purpose.verb, path().display());
        let call = self.instance.awaiting(|| Awaited::File(path()), call);
        match inputs {
            Inputs::Live => {}
            Inputs::Recorded(recorder) if recorder.knows_file(&path(), purpose.need) => {}
            Inputs::Recorded(recorder) => {
                let (recorder, folders, guest_name, place) =
                    (recorder.clone(), self.folders.clone(), guest_name.to_owned(), place.clone());
                let note = move || snapshot(&recorder, &folders[place.grant], &guest_name, &place.path, purpose.need);
                let _the_call_matters_more = self.instance.awaiting(|| Awaited::File(path()), threads.run(note)).await;
            }
            Inputs::Scripted(script) => {
                script.check_file(&path(), purpose.need).await;
                script.trace(|| (describe(), script.scenario.files.describe(&path())));
            }
        }
        if purpose.changes { inputs.effect(describe, call).await } else { call.await }
    }
}
