//! A scenario's files, made real in a temporary folder so that the plugin's calls on them take their usual path.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use tempfile::TempDir;

use crate::config::DirGrant;
use crate::scenario::{FileEntry, ScenarioFile, guest_path};

/// The most of all the files that is held against what is expected.
const COMPARED_BYTES: u64 = 64 << 20;

type Step<'a> = &'a dyn Fn(&Path, &FileEntry) -> io::Result<()>;

pub struct ScenarioFolders {
    pub grants: Vec<DirGrant>,
    _temporary: Option<TempDir>,
}

impl ScenarioFolders {
    pub fn create(file: &ScenarioFile, start: Timestamp) -> anyhow::Result<Self> {
        let mut grants =
            if file.scenario.settings.contains_key("dir") { file.settings.dir.clone() } else { implied_grants(file) };
        if grants.is_empty() && file.scenario.files.0.is_empty() {
            return Ok(Self { grants, _temporary: None });
        }
        let temporary = tempfile::tempdir().context("cannot make a temporary folder")?;
        for (number, grant) in grants.iter_mut().enumerate() {
            grant.host = temporary.path().join(number.to_string());
            fs::create_dir(&grant.host)?;
        }
        let entries = file.scenario.files.0.iter().filter(|(_, entry)| !entry.absent).map(|(path, entry)| {
            let fix = "is in none of the granted folders; start it with one, as in /data/a.txt";
            Ok((real_path(&grants, path).with_context(|| format!("files: {} {fix}", path.display()))?, path, entry))
        });
        let entries = entries.collect::<anyhow::Result<Vec<_>>>()?;
        // Links are made after all else, so that nothing is written through one. A folder's time changes until then.
        let steps: [Step<'_>; 3] = [
            &create,
            &|path, entry| entry.link.iter().try_for_each(|target| std::os::unix::fs::symlink(target, path)),
            &|path, entry| set_time(path, entry, start),
        ];
        for step in steps {
            for (real, path, entry) in &entries {
                step(real, entry).with_context(|| format!("files: cannot make {}", path.display()))?;
            }
        }
        Ok(Self { grants, _temporary: Some(temporary) })
    }

    /// Each regular file, by the path that the plugin knows it by.
    pub fn contents(&self) -> io::Result<BTreeMap<PathBuf, Vec<u8>>> {
        let (mut files, mut left) = (BTreeMap::new(), COMPARED_BYTES);
        let mut folders: Vec<_> =
            self.grants.iter().map(|grant| (grant.host.clone(), PathBuf::from(&grant.guest))).collect();
        while let Some((real, known_as)) = folders.pop() {
            for entry in fs::read_dir(real)? {
                let entry = entry?;
                let (path, kind) = (guest_path(&known_as, entry.file_name()), entry.file_type()?);
                if kind.is_dir() {
                    folders.push((entry.path(), path));
                } else if kind.is_file() {
                    let too_much =
                        || io::Error::other("the files have more than 64MiB in all, which is too much to compare");
                    left = left.checked_sub(entry.metadata()?.len()).ok_or_else(too_much)?;
                    files.insert(path, fs::read(entry.path())?);
                }
            }
        }
        Ok(files)
    }
}

/// The first folder of each path, for reading and writing.
fn implied_grants(file: &ScenarioFile) -> Vec<DirGrant> {
    let expected = file.scenario.expect.files.iter().flatten().map(|(path, _)| (path, false));
    let top = |(path, is_folder): (&PathBuf, bool)| {
        let folder = if is_folder { path } else { path.parent().unwrap_or(path) };
        let top: PathBuf = folder.components().take(1 + usize::from(folder.has_root())).collect();
        top.to_string_lossy().into_owned()
    };
    let tops: BTreeSet<_> =
        file.scenario.files.0.iter().map(|(path, entry)| (path, entry.folder)).chain(expected).map(top).collect();
    tops.into_iter()
        .filter(|top| !top.is_empty())
        .map(|guest| DirGrant { host: PathBuf::new(), guest, writable: true })
        .collect()
}

fn real_path(grants: &[DirGrant], path: &Path) -> Option<PathBuf> {
    let inside = grants.iter().filter_map(|grant| Some((grant, path.strip_prefix(&grant.guest).ok()?)));
    let (grant, rest) = inside.min_by_key(|(_, rest)| rest.components().count())?;
    rest.components().all(|part| matches!(part, Component::Normal(_))).then(|| grant.host.join(rest))
}

fn create(path: &Path, entry: &FileEntry) -> io::Result<()> {
    fs::create_dir_all(if entry.folder { path } else { path.parent().unwrap_or(path) })?;
    if !entry.folder && entry.link.is_none() {
        let mut file = File::create(path)?;
        entry.text.iter().try_for_each(|text| file.write_all(&text.0))?;
        entry.size.iter().try_for_each(|size| file.set_len(*size))?;
    }
    Ok(())
}

fn set_time(path: &Path, entry: &FileEntry, start: Timestamp) -> io::Result<()> {
    let by_age = || start.saturating_sub(entry.age.unwrap_or_default().0).unwrap_or_default();
    match entry.link {
        None => File::open(path)?
            .set_modified(entry.modified.map_or_else(by_age, |time| time.0).try_into().map_err(io::Error::other)?),
        Some(_) => Ok(()),
    }
}
