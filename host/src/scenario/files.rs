//! The files of a scenario, by the paths that the plugin knows them by.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;

use super::is_default;
use super::values::{Data, Time, TimeLength};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<PathBuf, TextOrEntry>")]
pub struct Files(pub BTreeMap<PathBuf, FileEntry>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FileEntry {
    #[serde(skip_serializing_if = "is_default")]
    pub absent: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub folder: bool,
    /// All that the folder holds is known.
    #[serde(skip_serializing_if = "is_default")]
    pub listed: bool,
    pub link: Option<PathBuf>,
    pub size: Option<u64>,
    pub modified: Option<Time>,
    /// How long before the start it was modified.
    pub age: Option<TimeLength>,
    pub text: Option<Data>,
}

/// What a call needs to know of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileNeed {
    Entry,
    Contents,
    /// Its contents are about to be replaced, so they no longer matter.
    Overwriting,
    /// Its contents may be read under another name.
    Moving,
    Listing,
}

struct TextOrEntry(FileEntry);

impl<'de> Deserialize<'de> for TextOrEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entry = match Value::deserialize(deserializer)? {
            table @ Value::Table(_) if table.get("base64").is_none() => {
                table.try_into().map_err(|error: toml::de::Error| error.message().to_owned())
            }
            text => Data::try_from(text).map(|text| FileEntry { text: Some(text), ..FileEntry::default() }),
        };
        entry.map(Self).map_err(serde::de::Error::custom)
    }
}

impl From<BTreeMap<PathBuf, TextOrEntry>> for Files {
    fn from(entries: BTreeMap<PathBuf, TextOrEntry>) -> Self {
        Self(entries.into_iter().map(|(path, entry)| (path, entry.0)).collect())
    }
}

impl Files {
    /// Whether these entries can answer a call. What lies behind a link is taken on trust.
    pub fn answer(&self, path: &Path, need: FileNeed) -> bool {
        let Some(entry) = self.0.get(path) else {
            let nearest = path.ancestors().find_map(|above| self.0.get(above));
            return nearest.is_some_and(|above| !above.folder || above.listed);
        };
        match need {
            FileNeed::Entry | FileNeed::Overwriting | FileNeed::Moving => true,
            FileNeed::Contents => entry.text.is_some() || entry.size.unwrap_or(0) == 0,
            FileNeed::Listing => entry.listed || !entry.folder,
        }
    }

    /// What is on a path at the start.
    pub fn describe(&self, path: &Path) -> String {
        match self.0.get(path).filter(|entry| !entry.absent) {
            None => "nothing at the start".into(),
            Some(FileEntry { link: Some(target), .. }) => format!("a link to {}", target.display()),
            Some(FileEntry { folder: true, .. }) => "a folder".into(),
            Some(FileEntry { text: Some(text), .. }) => text.to_string(),
            Some(FileEntry { size, .. }) => format!("a file of {} bytes", size.unwrap_or(0)),
        }
    }

    pub fn has_link_on(&self, path: &Path) -> bool {
        path.ancestors().any(|part| self.0.get(part).is_some_and(|entry| entry.link.is_some()))
    }
}

/// `folder` and `name` joined, with no `.` inside and no slash at the end.
pub fn guest_path(folder: &Path, name: impl AsRef<Path>) -> PathBuf {
    folder.join(name).components().collect()
}
