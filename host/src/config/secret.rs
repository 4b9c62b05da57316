//! Values that must not be shown, and that may live in a variable or in a file that rotates.
//!
//! After its first reading, a file is read only by a thread of its own, so a stalled mount holds nobody up.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::OFlags;
use tokio::sync::Notify;

use crate::clock::Moment;

/// A value of this age is read again in the background.
const RECHECK: Duration = Duration::from_millis(250);
/// One of this age is worth waiting for, but only until its reading has taken `WAIT_FOR_READING`.
const STALE: Duration = Duration::from_millis(750);
const WAIT_FOR_READING: Duration = Duration::from_millis(250);
/// A reading that takes this long earns a warning.
const STALLED: Duration = Duration::from_secs(2);
const MAX_BYTES: u64 = 1 << 20;

/// A value that logs, errors and `Debug` never show.
#[derive(Clone)]
pub struct Secret(SecretKind);

#[derive(Clone)]
enum SecretKind {
    Fixed(Arc<str>),
    Variable(Arc<str>),
    File(Arc<RotatingFile>),
}

struct RotatingFile {
    path: PathBuf,
    read_again: fn(&Path) -> io::Result<Arc<str>>,
    latest: Mutex<Latest>,
    was_read: Notify,
}

struct Latest {
    value: Arc<str>,
    /// When the last reading that has ended began.
    checked: Moment,
    reading_since: Option<Moment>,
    /// Why the last reading gave no value.
    problem: Option<String>,
    has_warned: bool,
}

impl Secret {
    /// The value of one of the host's environment variables.
    pub fn from_env(name: &str) -> Result<Self, String> {
        let value = std::env::var(name);
        value
            .map(|value| Self(SecretKind::Variable(value.into())))
            .map_err(|_| format!("the variable {name} is not set to any text; set it, or give a value"))
    }

    /// The contents of a file, less a trailing newline. It follows changes to the file.
    pub fn from_file(path: impl Into<PathBuf>) -> Result<Self, String> {
        let path = path.into();
        let value =
            File::open(&path).and_then(read).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok(Self::rotating(path, value, read_regular_file))
    }

    /// The value as it was last read. It never waits, and has a file read again if that is due.
    pub fn reveal(&self) -> Arc<str> {
        match &self.0 {
            SecretKind::Fixed(value) | SecretKind::Variable(value) => value.clone(),
            SecretKind::File(file) => file.look(|latest| latest.value.clone()),
        }
    }

    /// Like [`Self::reveal`], after a short wait for a file that has not been read lately.
    pub(crate) async fn current(&self) -> Arc<str> {
        if let SecretKind::File(file) = &self.0 {
            let was_read = file.was_read.notified();
            if let Some(until) = file.look(|latest| latest.worth_waiting_until(Moment::now())) {
                tokio::select! {
                    () = was_read => {}
                    () = until.reached() => {}
                }
            }
        }
        self.reveal()
    }

    /// Whether [`Self::current`] would wait.
    pub(crate) fn is_stale(&self) -> bool {
        matches!(&self.0, SecretKind::File(file) if file.look(|latest| latest.worth_waiting_until(Moment::now()).is_some()))
    }

    /// Says, once for each spell of trouble, that the file cannot be read.
    pub(crate) fn take_warning(&self) -> Option<String> {
        let SecretKind::File(file) = &self.0 else { return None };
        let mut latest = file.latest.lock();
        let is_stalled = latest.reading_since.is_some_and(|since| Moment::now() >= since + STALLED);
        let problem = latest.problem.as_deref().or(is_stalled.then_some("it does not answer"));
        let problem = problem.filter(|_| !latest.has_warned)?;
        let warning = format!("cannot read the secret in {}, so its last value stands: {problem}", file.path.display());
        latest.has_warned = true;
        Some(warning)
    }

    /// Whether it came from a variable or a file, and was not written among the settings.
    pub(crate) fn is_referenced(&self) -> bool {
        !matches!(self.0, SecretKind::Fixed(_))
    }

    pub(crate) fn can_rotate(&self) -> bool {
        matches!(self.0, SecretKind::File(_))
    }

    fn rotating(path: PathBuf, value: Arc<str>, read_again: fn(&Path) -> io::Result<Arc<str>>) -> Self {
        let latest = Latest { value, checked: Moment::now(), reading_since: None, problem: None, has_warned: false };
        Self(SecretKind::File(Arc::new(RotatingFile {
            path,
            read_again,
            latest: latest.into(),
            was_read: Notify::new(),
        })))
    }
}

impl RotatingFile {
    /// Starts a reading if one is due, and then looks at what is known.
    fn look<T>(self: &Arc<Self>, at: impl FnOnce(&Latest) -> T) -> T {
        let (mut latest, now) = (self.latest.lock(), Moment::now());
        if latest.reading_since.is_none() && now >= latest.checked + RECHECK {
            let this = self.clone();
            match std::thread::Builder::new().name("secret".into()).spawn(move || this.refresh(now)) {
                Ok(_) => latest.reading_since = Some(now),
                Err(error) => latest.take_in(now, Err(error)),
            }
        }
        at(&latest)
    }

    fn refresh(&self, began: Moment) {
        let reading = (self.read_again)(&self.path);
        self.latest.lock().take_in(began, reading);
        self.was_read.notify_waiters();
    }
}

impl Latest {
    fn worth_waiting_until(&self, now: Moment) -> Option<Moment> {
        Some(self.reading_since? + WAIT_FOR_READING).filter(|until| now < *until && now >= self.checked + STALE)
    }

    fn take_in(&mut self, began: Moment, reading: io::Result<Arc<str>>) {
        self.checked = began;
        self.reading_since = None;
        self.problem = match reading {
            // It may be halfway through being replaced.
            Ok(value) if value.is_empty() && !self.value.is_empty() => Some("it is empty".into()),
            Ok(value) => {
                self.value = value;
                self.has_warned = false;
                None
            }
            Err(error) => Some(error.to_string()),
        };
    }
}

/// Opening a pipe would wait for a writer, even after a file has taken its place again.
fn read_regular_file(path: &Path) -> io::Result<Arc<str>> {
    let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read(file)
}

fn read(file: File) -> io::Result<Arc<str>> {
    let mut text = String::new();
    if file.take(MAX_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1MiB"));
    }
    let text = text.trim_start_matches('\u{feff}');
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
}

impl From<&str> for Secret {
    fn from(value: &str) -> Self {
        Self(SecretKind::Fixed(value.into()))
    }
}

impl From<String> for Secret {
    fn from(value: String) -> Self {
        value.as_str().into()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (SecretKind::Fixed(a), SecretKind::Fixed(b)) | (SecretKind::Variable(a), SecretKind::Variable(b)) => a == b,
            (SecretKind::File(a), SecretKind::File(b)) => a.path == b.path,
            _ => false,
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            SecretKind::Fixed(_) | SecretKind::Variable(_) => f.write_str("(hidden)"),
            SecretKind::File(file) => write!(f, "(from {})", file.path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reading_that_never_returns_is_waited_for_once_and_warned_of_once() {
        let secret = Secret::rotating("stalled".into(), "last".into(), |_| {
            loop {
                std::thread::park();
            }
        });
        tokio::time::sleep(STALE * 2).await;
        let start = Moment::now();
        assert_eq!([&*secret.current().await, &*secret.current().await], ["last"; 2]);
        assert!((WAIT_FOR_READING..WAIT_FOR_READING * 2).contains(&Moment::now().since(start)));

        tokio::time::sleep(STALLED).await;
        assert!(secret.take_warning().is_some_and(|warning| warning.ends_with("it does not answer")));
        assert_eq!(secret.take_warning(), None);
    }
}
