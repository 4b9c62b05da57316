//! What has been said of a loop's versions and calls that an operator must be able to find later.

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::event::{Event, EventKind, Level, Sink};

const KEPT: usize = 20;

/// Most loops never have any.
#[derive(Default)]
pub struct Remarks(Mutex<Option<Box<Remarked>>>);

#[derive(Clone, Default, Serialize)]
pub struct Remarked {
    /// Of the version that runs now.
    pub denials: Vec<Remark>,
    /// Reloads, rejections and rollbacks, oldest first.
    pub versions: Vec<Remark>,
    /// Why the plugin's file is not what runs, until it is.
    #[serde(skip)]
    pub rejection: Option<Remark>,
    /// The plugin's source holds code that was rolled back, as far as the host has looked.
    #[serde(skip)]
    pub is_source_barred: bool,
}

#[derive(Clone, Serialize)]
pub struct Remark {
    pub at: Timestamp,
    pub event: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

impl Remarks {
    pub fn get(&self) -> Remarked {
        self.0.lock().as_deref().cloned().unwrap_or_default()
    }

    /// It stands until it is replaced, or `None` says that a reload has gone through.
    pub fn set_rejection(&self, why: Option<&str>) {
        let mut remarked = self.0.lock();
        if why.is_some() || remarked.is_some() {
            remarked.get_or_insert_default().rejection = why.map(|why| Remark::new("reload-rejected", why, None));
        }
    }

    pub fn set_source_barred(&self, is_barred: bool) {
        let mut remarked = self.0.lock();
        if is_barred || remarked.is_some() {
            remarked.get_or_insert_default().is_source_barred = is_barred;
        }
    }
}

impl Remark {
    fn new(event: &'static str, message: &str, digest: Option<&String>) -> Self {
        Self { at: Timestamp::now(), event, message: message.to_owned(), digest: digest.cloned() }
    }
}

impl Sink for Remarks {
    fn record(&self, event: &Event) {
        let remark = match &event.kind {
            EventKind::Denied { message } => Remark::new("denied", message, None),
            EventKind::Reloaded { digest, message } => Remark::new("reloaded", message, Some(digest)),
            EventKind::RolledBack { digest, message } => Remark::new("rolled-back", message, Some(digest)),
            EventKind::ReloadRejected { digest, message } => Remark::new("reload-rejected", message, Some(digest)),
            _ => return,
        };
        let mut remarked = self.0.lock();
        let Remarked { denials, versions, is_source_barred, .. } = &mut **remarked.get_or_insert_default();
        if matches!(event.kind, EventKind::Reloaded { .. } | EventKind::RolledBack { .. }) {
            denials.clear();
        }
        *is_source_barred |= matches!(event.kind, EventKind::RolledBack { .. });
        let list = if remark.digest.is_none() { denials } else { versions };
        list.drain(..(list.len() + 1).saturating_sub(KEPT));
        list.push(remark);
    }

    fn wants_routine(&self, _: Level) -> bool {
        false
    }
}
