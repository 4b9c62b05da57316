//! Notices that a project's sources have been saved. It polls, because editors save in too many ways.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(100);
const SETTLING: Duration = Duration::from_millis(25);
const NOT_SOURCES: [&str; 6] = ["__pycache__", "build", "node_modules", "package-lock.json", "target", "venv"];
/// Not every file, or a log that is written into the project would start one build after another.
const EXTENSIONS: [&str; 17] = [
    "cjs", "html", "j2", "js", "json", "jsx", "mjs", "mts", "py", "rs", "sql", "toml", "ts", "tsx", "wit", "yaml",
    "yml",
];

/// Each source's inode, size and time of change.
type Stamps = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

pub struct SourceWatcher {
    folder: PathBuf,
    written_by_loop: Arc<[PathBuf]>,
    seen: Stamps,
}

impl SourceWatcher {
    /// Make it before the first build, so that no save falls between. All paths have their links resolved.
    pub async fn new(folder: &Path, written_by_loop: Vec<PathBuf>) -> Self {
        let mut saves =
            Self { folder: folder.to_owned(), written_by_loop: written_by_loop.into(), seen: Stamps::new() };
        saves.seen = saves.look().await;
        saves
    }

    pub async fn next(&mut self) {
        while self.look().await == self.seen {
            tokio::time::sleep(POLL).await;
        }
        // A save may be several writes.
        loop {
            let now = self.look().await;
            if std::mem::replace(&mut self.seen, now) == self.seen {
                return;
            }
            tokio::time::sleep(SETTLING).await;
        }
    }

    async fn look(&self) -> Stamps {
        let (folder, left_out) = (self.folder.clone(), self.written_by_loop.clone());
        tokio::task::spawn_blocking(move || stamps(&folder, &left_out)).await.unwrap_or_default()
    }
}

fn stamps(project: &Path, left_out: &[PathBuf]) -> Stamps {
    let (mut stamps, mut folders) = (Stamps::new(), vec![project.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            let is_made = NOT_SOURCES.contains(&&*name) && (folder == project || name == "node_modules");
            if name.starts_with('.') || is_made || left_out.contains(&path) {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path);
            } else if is_source(path.strip_prefix(project).unwrap_or(&path))
                && let Ok(file) = path.metadata()
            {
                stamps.insert(path, (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
            }
        }
    }
    stamps
}

fn is_source(path: &Path) -> bool {
    let text = path.to_string_lossy();
    match path.extension().and_then(|extension| extension.to_str()) {
        // A build may write these from the WIT.
        _ if path.starts_with("types") && text.ends_with(".d.ts") => false,
        Some("txt") => text.starts_with("requirements") || text.contains('/'),
        extension => extension.is_some_and(|extension| EXTENSIONS.contains(&extension)),
    }
}
