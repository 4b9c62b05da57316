//! A loop's journal, as its driver needs it.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::binary::Binary;
use crate::config::LoopSettings;
use crate::lifecycle::{Note, RecalledBook, RunNote};
use crate::policy::catch_up::RunBook;

/// No call waits. Each takes the settings, which say whether a journal is kept, and for how long.
pub trait LoopJournal: Send + Sync {
    fn note(&self, settings: &LoopSettings, note: Note);

    /// Notes the code that has passed. Its file is given the first time.
    fn keep_passed(&self, settings: &LoopSettings, digest: &str, file: Option<Arc<Binary>>);

    /// The future says whether it is on record.
    fn record_end(&self, settings: &LoopSettings, run: RunNote, book: Option<RunBook>) -> BoxFuture<'static, bool>;

    fn recall_book(&self) -> BoxFuture<'static, RecalledBook>;
}

/// For a scenario, and for a build that has no store to keep one in.
pub struct NoJournal;

impl LoopJournal for NoJournal {
    fn note(&self, _: &LoopSettings, _: Note) {}

    fn keep_passed(&self, _: &LoopSettings, _: &str, _: Option<Arc<Binary>>) {}

    fn record_end(&self, _: &LoopSettings, _: RunNote, _: Option<RunBook>) -> BoxFuture<'static, bool> {
        Box::pin(async { false })
    }

    fn recall_book(&self) -> BoxFuture<'static, RecalledBook> {
        Box::pin(async { RecalledBook::Nothing })
    }
}
