//! A folder of recordings, which all the loops that record there share.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;

use super::retention::{Stored, file_name, take_surplus};
use super::save::FailedIteration;
use crate::clock::Moment;
use crate::threads::ThreadShare;

/// How long a failed iteration waits for its recording to be written.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// After this the folder is listed again, since other hosts and people change it too.
const LISTING_LIFETIME: Duration = Duration::from_secs(1);

pub struct RecordingFolder {
    pub path: PathBuf,
    /// Writes that have outlasted their timeout. While there are any, no more are begun.
    overdue: AtomicUsize,
    threads: ThreadShare,
    listing: Mutex<Listing>,
    is_in_trouble: AtomicBool,
}

#[derive(Default)]
struct Listing {
    stored: Vec<Stored>,
    expires: Moment,
}

impl RecordingFolder {
    pub fn open(path: &Path) -> anyhow::Result<Arc<Self>> {
        static OPEN: Mutex<BTreeMap<PathBuf, Weak<RecordingFolder>>> = Mutex::new(BTreeMap::new());

        let path = std::path::absolute(path)?;
        ensure!(!path.exists() || path.is_dir(), "{} is not a folder", path.display());
        let mut open = OPEN.lock();
        let known = open.entry(path.clone()).or_default();
        let folder = known.upgrade().unwrap_or_else(|| {
            Arc::new(Self {
                path,
                overdue: AtomicUsize::default(),
                threads: ThreadShare::default(),
                listing: Mutex::default(),
                is_in_trouble: AtomicBool::default(),
            })
        });
        *known = Arc::downgrade(&folder);
        Ok(folder)
    }

    /// Gives the file, which is whole by then.
    pub async fn keep(self: &Arc<Self>, failed: FailedIteration) -> anyhow::Result<PathBuf> {
        const TOO_SLOW: &str = "the disk does not answer, or does not keep up";
        ensure!(self.overdue.load(Relaxed) == 0, TOO_SLOW);
        let (this, threads) = (self.clone(), self.threads.clone());
        let mut writing = Box::pin(async move { threads.run(move || this.write(failed)).await });
        if let Ok(written) = tokio::time::timeout(WRITE_TIMEOUT, &mut writing).await {
            return written?.inspect(|_| self.is_in_trouble.store(false, Relaxed));
        }
        let this = self.clone();
        this.overdue.fetch_add(1, Relaxed);
        tokio::spawn(async move {
            let _nobody_waits = writing.await;
            this.overdue.fetch_sub(1, Relaxed);
        });
        bail!(TOO_SLOW)
    }

    /// Whether a failure to keep one is the first since one was kept.
    pub fn is_first_trouble(&self) -> bool {
        !self.is_in_trouble.swap(true, Relaxed)
    }

    fn write(&self, failed: FailedIteration) -> anyhow::Result<PathBuf> {
        let name = file_name(&failed.settings.name, failed.started_at, &failed.failure);
        let (path, text) = (self.path.join(&name), failed.into_text()?);
        // Held until the file is there, so that writers cannot pass the caps together.
        let mut listing = self.listing.lock();
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        if listing.expires <= Moment::now() {
            // So that there are never two in memory.
            listing.stored = Vec::new();
            *listing = Listing::read(&self.path)?;
        }
        for old in take_surplus(&mut listing.stored, text.len() as u64) {
            let _already_gone = fs::remove_file(self.path.join(&*old));
        }
        // Only its owner can read it, and it is removed unless it is written whole.
        let mut file = tempfile::Builder::new()
            .prefix(".recording")
            .tempfile_in(&self.path)
            .map_err(|error| io::Error::from(error.kind()))?;
        file.as_file_mut().write_all(text.as_bytes())?;
        file.persist(&path).ok().context("it cannot be given its name")?;
        listing.stored.extend(Stored::parse(&name, text.len() as u64));
        Ok(path)
    }
}

impl Listing {
    fn read(folder: &Path) -> io::Result<Self> {
        let stored = fs::read_dir(folder)?.flatten().filter_map(|entry| {
            Stored::parse(entry.file_name().to_str()?, entry.metadata().ok().filter(fs::Metadata::is_file)?.len())
        });
        Ok(Self { stored: stored.collect(), expires: Moment::now() + LISTING_LIFETIME })
    }
}
