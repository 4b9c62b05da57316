//! The kinds of row in a journal, and the statements that read and prune them in either database.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use super::database::{JournalDatabase, Row};
use super::entry::HistoryEntry;
use super::postgres::PostgresJournal;
use super::sqlite::SqliteJournal;
use crate::binary::Binary;
use crate::config::HostSettings;
use crate::lifecycle::SavedLoopState;
use crate::policy::catch_up::RunBook;

/// A loop has one row of each of these. Their bodies are JSON, but for the two that hold a digest.
pub const HEALTH: &str = "health";
pub const PAUSED: &str = "paused";
pub const PASSED: &str = "passed";
pub const ROLLED_BACK: &str = "rolled-back";
pub const STARTS: &str = "starts";
pub const BOOK: &str = "book";
/// And many of these, each a [`HistoryEntry`].
pub const RUN: &str = "run";
pub const MISSED: &str = "missed";
pub const FAILURE: &str = "failure";
const IS_HISTORY: &str = "kind in ('run', 'missed', 'failure')";

/// The file of code that has passed is in rows under its digest: numbered parts in base64, and then its signature.
const PLUGIN: &str = "plugin";
const SIGNATURE: &str = "signature";
const PART_BYTES: usize = 1 << 20;

/// What is kept of a loop's successful runs, and of each other kind of history.
const MAX_ENTRIES: usize = 1000;
const PAGE: usize = 1000;

pub struct Store(Box<dyn JournalDatabase>);

impl Store {
    /// Nothing is opened until it is used.
    pub fn new(host: &HostSettings, is_host: bool) -> Self {
        Self(match host.state_store.clone().filter(|_| host.has_shared_store()) {
            Some(url) => Box::new(PostgresJournal::new(url, &host.namespace)),
            None => Box::new(SqliteJournal::new(&host.data_path(), is_host)),
        })
    }

    pub fn location(&self) -> String {
        self.0.location()
    }

    /// Runs and failures, newest first.
    pub async fn history(
        &self,
        loop_name: Option<&str>,
        only_failed: bool,
        limit: usize,
    ) -> anyhow::Result<Vec<HistoryEntry>> {
        if loop_name.is_some() || limit <= PAGE {
            return self.history_in_pages(loop_name, only_failed, limit).await;
        }
        // Each page sorts all that it is taken from, and only one loop's history has a cap.
        let sql = format!("select distinct loop from wasm_iterate_journal where namespace = $1 and {IS_HISTORY}");
        let mut entries = Vec::new();
        for name in self.0.run(sql, Vec::new()).await?.iter().flatten() {
            entries.extend(self.history_in_pages(Some(name), only_failed, limit).await?);
        }
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.at));
        entries.truncate(limit);
        Ok(entries)
    }

    async fn history_in_pages(
        &self,
        loop_name: Option<&str>,
        only_failed: bool,
        limit: usize,
    ) -> anyhow::Result<Vec<HistoryEntry>> {
        let which = one_or_all(loop_name);
        let sql = format!(
            "select body from wasm_iterate_journal
             where namespace = $1 and {IS_HISTORY} and {which} and failed >= $3 and expires > $4
             order by at desc, kind desc, id desc limit $5 offset $6"
        );
        let mut entries = Vec::new();
        for offset in (0..limit).step_by(PAGE) {
            let numbers =
                [only_failed.into(), Timestamp::now().as_millisecond(), PAGE.min(limit - offset) as i64, offset as i64];
            let params =
                [loop_name.unwrap_or_default().to_owned()].into_iter().chain(numbers.map(|number| number.to_string()));
            let page = self.0.run(sql.clone(), params.collect()).await?;
            entries.extend(page.iter().flatten().filter_map(|body| serde_json::from_str(body).ok()));
            if page.len() < PAGE {
                break;
            }
        }
        Ok(entries)
    }

    /// What is remembered of one loop, or of all.
    pub(super) async fn memories(&self, loop_name: Option<&str>) -> anyhow::Result<HashMap<String, SavedLoopState>> {
        let which = one_or_all(loop_name);
        let sql = format!(
            "select loop, kind, body from wasm_iterate_journal
             where namespace = $1 and kind in ('{HEALTH}', '{PAUSED}', '{PASSED}', '{ROLLED_BACK}', '{STARTS}')
                 and {which}"
        );
        let mut memories = HashMap::<_, SavedLoopState>::new();
        for row in self.0.run(sql, vec![loop_name.unwrap_or_default().to_owned()]).await? {
            let Ok([name, kind, body]) = <[String; 3]>::try_from(row) else { continue };
            let memory = memories.entry(name).or_default();
            match kind.as_str() {
                HEALTH => memory.health = serde_json::from_str(&body).unwrap_or_default(),
                PAUSED => memory.paused = body == "true",
                PASSED => memory.passed = Some(body),
                STARTS => memory.starts = serde_json::from_str(&body).ok(),
                _ => memory.rolled_back = Some(body).filter(|digest| !digest.is_empty()),
            }
        }
        Ok(memories)
    }

    /// The book of one loop, or of all.
    pub(super) async fn books(&self, loop_name: Option<&str>) -> anyhow::Result<HashMap<String, RunBook>> {
        let sql = format!(
            "select loop, body from wasm_iterate_journal where namespace = $1 and kind = '{BOOK}' and {}",
            one_or_all(loop_name)
        );
        let mut books = HashMap::new();
        for row in self.0.run(sql, vec![loop_name.unwrap_or_default().to_owned()]).await? {
            let Ok([name, body]) = <[String; 2]>::try_from(row) else { continue };
            let book: RunBook = serde_json::from_str(&body)?;
            // A run that is open may be under way in that other process.
            books.insert(name, RunBook { open: book.open.filter(|_| !self.0.is_open_elsewhere()), ..book });
        }
        Ok(books)
    }

    pub(super) async fn plugin(&self, digest: &str) -> anyhow::Result<Binary> {
        let signature = self.body(PLUGIN, digest, SIGNATURE).await?.context("the journal does not have its file")?;
        let mut bytes = Vec::new();
        while let Some(part) = self.body(PLUGIN, digest, &bytes.len().div_ceil(PART_BYTES).to_string()).await? {
            ensure!(!part.is_empty(), "its file in the journal is damaged");
            BASE64_STANDARD.decode_vec(part, &mut bytes)?;
        }
        let binary = Binary::new(bytes, serde_json::from_str(&signature)?);
        ensure!(binary.digest == digest, "its file in the journal is damaged");
        Ok(binary)
    }

    pub(super) async fn write(&self, rows: Vec<Row>) -> anyhow::Result<()> {
        self.0.write(rows).await
    }

    pub(super) async fn write_plugin(&self, binary: &Binary) -> anyhow::Result<()> {
        let row = |id, body| Row {
            loop_name: binary.digest.clone(),
            kind: PLUGIN,
            id,
            revision: 0,
            at: 0,
            expires: i64::MAX,
            failed: 0,
            body,
        };
        if self.body(PLUGIN, &binary.digest, SIGNATURE).await?.is_none() {
            for (number, part) in binary.bytes.chunks(PART_BYTES).enumerate() {
                self.write(vec![row(number.to_string(), BASE64_STANDARD.encode(part))]).await?;
            }
        }
        self.write(vec![row(SIGNATURE.into(), serde_json::to_string(&binary.signature)?)]).await
    }

    /// Drops a loop's history from before `oldest`, and what is beyond its caps.
    pub(super) async fn trim(&self, loop_name: &str, oldest: i64) -> anyhow::Result<()> {
        let of_loop = format!("wasm_iterate_journal where namespace = $1 and loop = $2 and {IS_HISTORY}");
        let sql = format!(
            "delete from {of_loop} and (at < $3 or (kind, id) in (
                 select kind, id from (
                     select kind, id, row_number() over (partition by kind, failed order by at desc) as place from {of_loop}
                 ) as ranked where place > {MAX_ENTRIES}))"
        );
        self.0.run(sql, vec![loop_name.to_owned(), oldest.to_string()]).await.map(drop)
    }

    /// Drops what has expired, in any loop, and the files of code that no loop would go back to.
    pub(super) async fn sweep(&self) -> anyhow::Result<()> {
        let sql = format!(
            "delete from wasm_iterate_journal where namespace = $1 and (expires < $2 or (kind = '{PLUGIN}' and loop not in (
                 select body from wasm_iterate_journal where namespace = $1 and kind = '{PASSED}')))"
        );
        self.0.run(sql, vec![Timestamp::now().as_millisecond().to_string()]).await.map(drop)
    }

    async fn body(&self, kind: &str, loop_name: &str, id: &str) -> anyhow::Result<Option<String>> {
        let sql = "select body from wasm_iterate_journal where namespace = $1 and kind = $2 and loop = $3 and id = $4";
        Ok(self.0.run(sql.into(), [kind, loop_name, id].map(str::to_owned).into()).await?.into_iter().flatten().next())
    }
}

/// A condition on `$2`, which is the name or empty, that the primary key can serve.
fn one_or_all(loop_name: Option<&str>) -> &'static str {
    if loop_name.is_some() { "loop = $2" } else { "loop > $2" }
}
