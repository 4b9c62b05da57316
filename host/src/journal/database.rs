//! What the journal needs of SQLite and of Postgres.

use async_trait::async_trait;
use serde::Serialize;

/// The layout of the journal, and of the fleet's tables. A journal in a later format is left alone.
pub const FORMAT_VERSION: u32 = 1;

/// The same in both. Times are Unix milliseconds.
pub const TABLE: &str = "create table if not exists wasm_iterate_journal (
    namespace text not null, loop text not null, kind text not null, id text not null, revision bigint not null,
    at bigint not null, expires bigint not null, failed int not null, body text not null,
    primary key (namespace, kind, loop, id))";

/// What ends each database's statement for inserting rows.
pub const ON_CONFLICT: &str = "on conflict (namespace, kind, loop, id) do update
    set revision = excluded.revision, at = excluded.at, expires = excluded.expires, failed = excluded.failed,
        body = excluded.body
    where excluded.revision >= wasm_iterate_journal.revision";

/// It replaces a row of the same loop, kind and id, unless that has a higher revision.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    #[serde(rename = "loop")]
    pub loop_name: String,
    pub kind: &'static str,
    pub id: String,
    pub revision: i64,
    pub at: i64,
    pub expires: i64,
    pub failed: u8,
    pub body: String,
}

#[async_trait]
pub trait JournalDatabase: Send + Sync {
    /// Where it lives, fit for a log.
    fn location(&self) -> String;

    /// Writes all of the rows durably, or none. It makes the journal if there is none.
    async fn write(&self, rows: Vec<Row>) -> anyhow::Result<()>;

    /// Runs a statement whose `$1` is the namespace, and whose columns are text. With no journal there are no rows.
    async fn run(&self, sql: String, params: Vec<String>) -> anyhow::Result<Vec<Vec<String>>>;

    /// Whether another process, which is not in this one's fleet, had the journal open when this one came.
    fn is_open_elsewhere(&self) -> bool;
}

pub fn check_format(found: u32) -> anyhow::Result<()> {
    anyhow::ensure!(
        found <= FORMAT_VERSION,
        "it has format {found}, and this wasm-iterate reads up to {FORMAT_VERSION}; upgrade wasm-iterate"
    );
    Ok(())
}
