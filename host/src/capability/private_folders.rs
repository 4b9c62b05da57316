//! The host's own folders, which no grant may reach.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::files::overlaps;
use super::grants::Grants;
use crate::config::{DirGrant, HostSettings};
use crate::error::Error;

/// `data-dir` is made only when it is needed, so a grant may cover its place until then. Whichever comes second, the
/// grant or the need, is refused.
pub struct PrivateFolders {
    host: Arc<HostSettings>,
    data_dir: Mutex<DataDirUse>,
    recordings: Mutex<RecordingFolders>,
}

/// Each folder with the loops that have it.
#[derive(Default)]
struct RecordingFolders {
    recorded_in: BTreeMap<PathBuf, Vec<Weak<Grants>>>,
    granted: BTreeMap<PathBuf, Vec<Weak<Grants>>>,
}

#[derive(Default)]
struct DataDirUse {
    holds_state: bool,
    covered_by: Vec<Weak<Grants>>,
}

impl PrivateFolders {
    pub fn new(host: Arc<HostSettings>) -> Self {
        Self { host, data_dir: Mutex::default(), recordings: Mutex::default() }
    }

    pub fn check(&self, grants: &Arc<Grants>) -> Result<(), Error> {
        if !grants.settings.dir.is_empty() {
            let own = self.host.cache_path().into_iter().chain([self.host.data_path()]);
            grants.granted.files.keep_out_of(own.map(|folder| real_path(&folder)).collect());
        }
        self.recordings.lock().add(grants)?;
        let refuse = |problem| Err(Error::Setting { key: "dir", problem });
        if let Some(problem) = self.host.cache_path().and_then(|folder| overlap(grants.folders(), "cache-dir", &folder))
        {
            return refuse(problem);
        }
        let folder = self.host.data_path();
        let Some(problem) = overlap(grants.folders(), "data-dir", &folder) else { return Ok(()) };
        // A journal alone is no reason to refuse: the host does without it.
        let holds_secrets = ["state.db", "admin.token"].iter().any(|file| folder.join(file).exists());
        let is_in_use = self.host.listen.is_some() || holds_secrets;
        let mut data_dir = self.data_dir.lock();
        if is_in_use || data_dir.holds_state {
            return refuse(problem);
        }
        if data_dir.covered_by.len().is_power_of_two() {
            data_dir.covered_by.retain(|grants| grants.strong_count() > 0);
        }
        data_dir.covered_by.push(Arc::downgrade(grants));
        Ok(())
    }

    /// How a plugin with these folders could reach the journal, if it could.
    pub fn journal_exposure(&self, dirs: &[DirGrant]) -> Option<String> {
        let granted =
            dirs.iter().filter(|_| !self.host.has_shared_store()).filter_map(|dir| dir.host.canonicalize().ok());
        overlap(granted, "data-dir", &self.host.data_path())
    }

    /// Keeps `data-dir` for local state from now on, unless a loop can reach it.
    pub fn reserve_for_state(&self) -> Result<(), String> {
        let mut data_dir = self.data_dir.lock();
        let covering = data_dir.covered_by.iter().find_map(Weak::upgrade).filter(|_| self.host.has_local_state());
        let Some(grants) = covering else {
            data_dir.holds_state = self.host.has_local_state();
            return Ok(());
        };
        drop(data_dir);
        let problem = overlap(grants.folders(), "data-dir", &self.host.data_path()).unwrap_or_default();
        Err(format!("the loop {}: dir: {problem}", grants.settings.name))
    }
}

impl RecordingFolders {
    /// Refuses whichever comes second: a folder of recordings, or a grant that holds it.
    fn add(&mut self, grants: &Arc<Grants>) -> Result<(), Error> {
        let own = grants.recordings().map(|folder| real_path(&folder.path));
        let add = |users: &mut Vec<Weak<Grants>>| {
            if users.len().is_power_of_two() {
                users.retain(|user| user.strong_count() > 0);
            }
            users.push(Arc::downgrade(grants));
        };
        own.iter().for_each(|folder| add(self.recorded_in.entry(folder.clone()).or_default()));
        grants.folders().for_each(|folder| add(self.granted.entry(folder.to_owned()).or_default()));

        let is_used = |users: &Vec<Weak<Grants>>| users.iter().rev().any(|user| user.strong_count() > 0);
        let around_own = own.iter().flat_map(|own| own.ancestors().map(move |above| (above, own)));
        let around_own = around_own.filter(|(above, _)| self.granted.get(*above).is_some_and(is_used));
        let inside_grants = grants.folders().flat_map(|granted| {
            let inside =
                self.recorded_in.range(granted.to_owned()..).take_while(move |(folder, _)| folder.starts_with(granted));
            inside.filter(|(_, users)| is_used(users)).map(move |(folder, _)| (granted, folder))
        });
        let Some((granted, recorded)) = around_own.chain(inside_grants).next() else { return Ok(()) };
        let (granted, recorded) = (granted.display(), recorded.display());
        let problem = format!("{granted} holds {recorded}, whose recordings no plugin may reach; set record elsewhere");
        Err(Error::Setting { key: "dir", problem })
    }
}

fn overlap(granted: impl Iterator<Item = impl AsRef<Path>>, setting: &str, folder: &Path) -> Option<String> {
    let mut granted = granted.peekable();
    granted.peek()?;
    let folder = real_path(folder);
    let granted = granted.find(|granted| overlaps(granted.as_ref(), &folder))?;
    Some(format!(
        "{} overlaps {setting} ({}), which no plugin may reach; grant a narrower folder, or set {setting} elsewhere",
        granted.as_ref().display(),
        folder.display()
    ))
}

/// Resolves links as far as the path exists.
fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut real = PathBuf::new();
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
            real = real.canonicalize().unwrap_or(real);
        }
    }
    real
}
