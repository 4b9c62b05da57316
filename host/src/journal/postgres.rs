//! The journal in the Postgres of `state-store`. Every statement stands alone, so a frozen host holds no lock.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::database::{FORMAT_VERSION, JournalDatabase, ON_CONFLICT, Row, TABLE, check_format};
use crate::config::Secret;
use crate::postgres::{DURABLY, Error, Pool, Reply, Statement, create_tables};
use crate::tls::Trust;

const POOL_SIZE: u32 = 2;
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct PostgresJournal {
    pool: Arc<Pool>,
    namespace: String,
    is_format_known: OnceCell<()>,
}

impl PostgresJournal {
    pub fn new(url: Secret, namespace: &str) -> Self {
        let pool = Pool::new(url, Trust::default(), "wasm-iterate journal".into(), POOL_SIZE, Default::default());
        Self { pool, namespace: namespace.to_owned(), is_format_known: OnceCell::new() }
    }

    async fn run_checked(&self, sql: &str, params: Vec<String>) -> anyhow::Result<Reply> {
        let check = async || {
            let reply =
                self.run_in_time(Statement::new("select max(version) from wasm_iterate_journal_format", [])).await?;
            check_format(reply.text(0, 0).and_then(|text| text.parse().ok()).unwrap_or(FORMAT_VERSION))
        };
        self.is_format_known.get_or_try_init(check).await?;
        self.run_in_time(Statement::new(sql, [self.namespace.clone()].into_iter().chain(params))).await
    }

    async fn run_in_time(&self, statement: Statement) -> anyhow::Result<Reply> {
        let reply = tokio::time::timeout(TIMEOUT, self.pool.run(&statement)).await.context("it did not answer in time");
        // After a failover, the old connections may lead nowhere, or to a server that takes no writes.
        reply.and_then(|reply| Ok(reply?)).inspect_err(|_| self.pool.retire_all())
    }
}

#[async_trait]
impl JournalDatabase for PostgresJournal {
    fn location(&self) -> String {
        "the table wasm_iterate_journal of state-store".into()
    }

    async fn write(&self, mut rows: Vec<Row>) -> anyhow::Result<()> {
        rows.iter_mut().for_each(|row| row.body = in_ascii(&row.body));
        // A commit must not be less durable than what is logged after it.
        let sql = format!(
            "insert into wasm_iterate_journal
             select $1, given.* from json_to_recordset($2) as given
                 (loop text, kind text, id text, revision bigint, at bigint, expires bigint, failed int, body text)
             where {DURABLY} <> ''
             {ON_CONFLICT}"
        );
        let params = vec![serde_json::to_string(&rows)?];
        match self.run_checked(&sql, params.clone()).await {
            Err(error) if is_missing(&error) => {}
            written => return written.map(drop),
        }
        let tables = format!(
            "{TABLE}; create table if not exists wasm_iterate_journal_format as select {FORMAT_VERSION} as version"
        );
        self.run_in_time(create_tables(&tables)).await?;
        self.run_checked(&sql, params).await.map(drop)
    }

    async fn run(&self, sql: String, params: Vec<String>) -> anyhow::Result<Vec<Vec<String>>> {
        let reply = match self.run_checked(&sql, params).await {
            Err(error) if is_missing(&error) => return Ok(Vec::new()),
            reply => reply?,
        };
        let cells = |row| {
            (0..reply.columns.len()).map(|column| reply.text(row, column).unwrap_or_default().to_owned()).collect()
        };
        Ok((0..reply.rows.len()).map(cells).collect())
    }

    fn is_open_elsewhere(&self) -> bool {
        false
    }
}

fn is_missing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Error>().is_some_and(Error::is_missing_table)
}

/// The same JSON, such that a database in any encoding can hold it.
fn in_ascii(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => ascii.push(byte.into()),
            None => drop(write!(ascii, "\\u{unit:04x}")),
        }
    }
    ascii
}
