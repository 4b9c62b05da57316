//! The journal in `journal.db`.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use rusqlite::{Connection, TransactionBehavior, params};
use tokio::sync::Mutex;

use super::database::{FORMAT_VERSION, JournalDatabase, ON_CONFLICT, Row, TABLE, check_format};

pub struct SqliteJournal {
    path: PathBuf,
    /// It is a host that has it open, and not a command that only reads.
    is_host: bool,
    open: Arc<Mutex<Option<OpenFile>>>,
    is_open_elsewhere: Arc<AtomicBool>,
}

struct OpenFile {
    connection: Connection,
    _presence: Option<File>,
}

impl SqliteJournal {
    pub fn new(data_dir: &Path, is_host: bool) -> Self {
        let path = data_dir.join("journal.db");
        Self {
            path: std::path::absolute(&path).unwrap_or(path),
            is_host,
            open: Arc::default(),
            is_open_elsewhere: Arc::default(),
        }
    }

    /// Gives nothing if the file is missing and is not to be made. After an error it is opened afresh.
    async fn with<T: Default + Send + 'static>(
        &self,
        creates: bool,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        // Waiting here, and not on a thread, means that a stalled disk strands only one.
        let mut open = self.open.clone().lock_owned().await;
        let (path, is_host, is_open_elsewhere) = (self.path.clone(), self.is_host, self.is_open_elsewhere.clone());
        let on_thread = move || {
            let mut file = match open.take() {
                Some(file) => file,
                None if !creates && !path.exists() => return Ok(T::default()),
                None => OpenFile::new(&path, is_host.then_some(&is_open_elsewhere))?,
            };
            let result = work(&mut file.connection)?;
            *open = Some(file);
            Ok(result)
        };
        tokio::task::spawn_blocking(on_thread).await?
    }
}

impl OpenFile {
    fn new(path: &Path, is_open_elsewhere: Option<&AtomicBool>) -> anyhow::Result<Self> {
        crate::sqlite::create_file(path)?;
        let (connection, found) = crate::sqlite::open(path, FORMAT_VERSION, TABLE)?;
        check_format(found)?;
        let Some(is_open_elsewhere) = is_open_elsewhere else { return Ok(Self { connection, _presence: None }) };
        // One that can be read and not written would be out of date at the next start, and have runs repeated.
        connection.execute_batch("begin immediate; delete from wasm_iterate_journal where false; rollback")?;
        let presence = File::options().create(true).append(true).open(path.with_extension("lock"))?;
        is_open_elsewhere.store(presence.try_lock().is_err(), Relaxed);
        let _another_is_just_testing = presence.try_lock_shared();
        Ok(Self { connection, _presence: Some(presence) })
    }
}

#[async_trait]
impl JournalDatabase for SqliteJournal {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    async fn write(&self, rows: Vec<Row>) -> anyhow::Result<()> {
        self.with(true, move |connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let sql = format!("insert into wasm_iterate_journal values ('', ?, ?, ?, ?, ?, ?, ?, ?) {ON_CONFLICT}");
            let mut insert = transaction.prepare_cached(&sql)?;
            for Row { loop_name, kind, id, revision, at, expires, failed, body } in rows {
                insert.execute(params![loop_name, kind, id, revision, at, expires, failed, body])?;
            }
            drop(insert);
            transaction.commit()
        })
        .await
    }

    async fn run(&self, sql: String, params: Vec<String>) -> anyhow::Result<Vec<Vec<String>>> {
        self.with(false, move |connection| {
            let mut statement = connection.prepare_cached(&sql.replace('$', "?"))?;
            let (columns, params) =
                (statement.column_count(), rusqlite::params_from_iter([String::new()].into_iter().chain(params)));
            statement.query_map(params, |row| (0..columns).map(|column| row.get(column)).collect())?.collect()
        })
        .await
    }

    fn is_open_elsewhere(&self) -> bool {
        self.is_open_elsewhere.load(Relaxed)
    }
}
