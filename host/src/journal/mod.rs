//! What must outlive a process, for each loop: its runs and failures, its health, its pause and its versions.
//!
//! It is one table of rows, in SQLite or Postgres beside the state. Loops leave rows with the [`Journal`], which merges
//! them and writes them in the background.

mod database;
mod entry;
mod per_loop;
mod postgres;
mod sqlite;
mod store;
mod writer;

pub use self::entry::HistoryEntry;
pub use self::store::Store;
pub use self::writer::Journal;
