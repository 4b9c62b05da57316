//! What has been said of a loop's versions and calls that an operator must be able to find later.

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use crate::event::{Event, EventKind, Level, Sink};

const KEPT: usize = 20;

/// Most loops never have any.
#[derive(Default)]
pub struct NoticeLog(Mutex<Option<Box<Notices>>>);

#[derive(Clone, Default, Serialize)]
pub struct Notices {
    /// Of the version that runs now.
    pub denials: Vec<Notice>,
    /// Reloads, rejections and rollbacks, oldest first.
    pub versions: Vec<Notice>,
    /// Why the plugin's file is not what runs, until it is.
    #[serde(skip)]
    pub rejection: Option<Notice>,
    /// The plugin's source holds code that was rolled back, as far as the host has looked.
    #[serde(skip)]
    pub is_source_barred: bool,
}

#[derive(Clone, Serialize)]
pub struct Notice {
    pub at: Timestamp,
    pub event: &'static str,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
}

impl NoticeLog {
    pub fn get(&self) -> Notices {
        self.0.lock().as_deref().cloned().unwrap_or_default()
    }

    /// It stands until it is replaced, or `None` says that a reload has gone through.
    pub fn set_rejection(&self, why: Option<&str>) {
        let mut notices = self.0.lock();
        if why.is_some() || notices.is_some() {
            notices.get_or_insert_default().rejection = why.map(|why| Notice::new("reload-rejected", why, None));
        }
    }

    pub fn set_source_barred(&self, is_barred: bool) {
        let mut notices = self.0.lock();
        if is_barred || notices.is_some() {
            notices.get_or_insert_default().is_source_barred = is_barred;
        }
    }
}

impl Notice {
    fn new(event: &'static str, message: &str, digest: Option<&String>) -> Self {
        Self { at: Timestamp::now(), event, message: message.to_owned(), digest: digest.cloned() }
    }
}

impl Sink for NoticeLog {
    fn record(&self, event: &Event) {
        let notice = match &event.kind {
            EventKind::Denied { message } => Notice::new("denied", message, None),
            EventKind::Reloaded { digest, message } => Notice::new("reloaded", message, Some(digest)),
            EventKind::RolledBack { digest, message } => Notice::new("rolled-back", message, Some(digest)),
            EventKind::ReloadRejected { digest, message } => Notice::new("reload-rejected", message, Some(digest)),
            _ => return,
        };
        let mut notices = self.0.lock();
        let Notices { denials, versions, is_source_barred, .. } = &mut **notices.get_or_insert_default();
        if matches!(event.kind, EventKind::Reloaded { .. } | EventKind::RolledBack { .. }) {
            denials.clear();
        }
        *is_source_barred |= matches!(event.kind, EventKind::RolledBack { .. });
        let list = if notice.digest.is_none() { denials } else { versions };
        list.drain(..(list.len() + 1).saturating_sub(KEPT));
        list.push(notice);
    }

    fn wants_routine(&self, _: Level) -> bool {
        false
    }
}
