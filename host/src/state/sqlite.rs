//! State in a local SQLite file. One thread owns it, and commits that arrive together share one sync.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::{
    Commit, Error, Expected, FORMAT_VERSION, ImportPart, IterationStore, StateReader, StateStore, StoredValue,
    fingerprint, in_time,
};

const TABLE: &str = "create table if not exists state
    (loop text not null, key text not null, value blob not null, primary key (loop, key))";
const MAX_SNAPSHOTS: usize = 8;

#[derive(Clone)]
pub struct Sqlite {
    path: PathBuf,
    jobs: Arc<OnceLock<mpsc::Sender<Job>>>,
    snapshots: Arc<Semaphore>,
    pinned: Option<Arc<Pinned>>,
}

/// From a snapshot's first read on, a connection of its own that is in a transaction.
struct Pinned {
    connection: Mutex<Option<Connection>>,
    jobs: Arc<OnceLock<mpsc::Sender<Job>>>,
    _permit: OwnedSemaphorePermit,
}

enum Job {
    Run(Box<dyn FnOnce(&mut Database) + Send>),
    Commit(Commit, oneshot::Sender<Result<(), Error>>),
}

impl Sqlite {
    pub fn new(data_dir: &Path) -> Self {
        let path = data_dir.join("state.db");
        Self {
            path: std::path::absolute(&path).unwrap_or(path),
            jobs: Arc::default(),
            snapshots: Arc::new(Semaphore::new(MAX_SNAPSHOTS)),
            pinned: None,
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let pinned = self.pinned.clone();
        let read = move |database: &mut Database| match pinned {
            Some(pinned) => database.with_snapshot(&mut pinned.connection.lock(), query),
            None => database.with(query),
        };
        self.submit(|reply| Job::Run(Box::new(move |database| drop(reply.send(read(database)))))).await
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        in_time(self.path.display(), self.run(query)).await
    }

    async fn submit<T>(&self, job: impl FnOnce(oneshot::Sender<Result<T, Error>>) -> Job) -> Result<T, Error> {
        let jobs = self.jobs.get_or_init(|| {
            let (sender, jobs) = mpsc::channel();
            let database = Database { path: self.path.clone(), connection: None, spare: Vec::new() };
            let _seen_as_a_closed_channel =
                std::thread::Builder::new().name("state".into()).spawn(move || database.serve(&jobs));
            sender
        });
        let (reply, outcome) = oneshot::channel();
        let _seen_as_a_dropped_reply = jobs.send(job(reply));
        outcome.await.unwrap_or_else(|_| Err(Error::Unavailable("the thread that keeps state is not running".into())))
    }
}

#[async_trait]
impl StateReader for Sqlite {
    async fn get(&self, loop_name: &str, key: &str, expected: Expected) -> Result<Option<Vec<u8>>, Error> {
        let (loop_name, key) = (loop_name.to_owned(), key.to_owned());
        self.read(move |connection| {
            // Each of these statements must see the same instant.
            let _transaction = (!expected.is_empty() && connection.is_autocommit())
                .then(|| connection.unchecked_transaction())
                .transpose()?;
            match check(connection, &loop_name, &expected)? {
                Ok(()) => get(connection, &loop_name, &key).map(Ok),
                Err(conflict) => Ok(Err(conflict)),
            }
        })
        .await?
    }

    async fn keys_from(&self, loop_name: &str, start: &str, limit: u32) -> Result<Vec<String>, Error> {
        let params = (loop_name.to_owned(), start.to_owned(), limit);
        self.read(move |connection| {
            let mut select =
                connection.prepare_cached("select key from state where loop = ? and key >= ? order by key limit ?")?;
            select.query_map(params, |row| row.get(0))?.collect()
        })
        .await
    }
}

#[async_trait]
impl IterationStore for Sqlite {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    async fn snapshot(&self, waits: bool) -> Option<Arc<dyn StateReader>> {
        let permit = super::snapshot_permit(&self.snapshots, waits).await?;
        let pinned = Pinned { connection: Mutex::default(), jobs: self.jobs.clone(), _permit: permit };
        Some(Arc::new(Self { pinned: Some(Arc::new(pinned)), ..self.clone() }))
    }

    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        in_time(self.path.display(), self.submit(|reply| Job::Commit(commit, reply))).await
    }
}

#[async_trait]
impl StateStore for Sqlite {
    fn exists(&self) -> bool {
        self.path.exists()
    }

    async fn loops(&self) -> Result<Vec<String>, Error> {
        self.run(|connection| {
            connection
                .prepare("select distinct loop from state order by loop")?
                .query_map([], |row| row.get(0))?
                .collect()
        })
        .await
    }

    async fn export(
        &self,
        loop_name: Option<&str>,
        values: tokio::sync::mpsc::Sender<StoredValue>,
    ) -> Result<(), Error> {
        let loop_name = loop_name.map(str::to_owned);
        self.run(move |connection| {
            let mut select = connection
                .prepare("select loop, key, value from state where ?1 is null or loop = ?1 order by loop, key")?;
            let mut rows = select.query([loop_name])?;
            while let Some(row) = rows.next()?
                && values
                    .blocking_send(StoredValue { loop_name: row.get(0)?, key: row.get(1)?, value: row.get(2)? })
                    .is_ok()
            {}
            Ok(())
        })
        .await
    }

    /// The parts wait in a temporary table, so that hosts are not kept from writing while the input is read.
    async fn import(&self, mut parts: tokio::sync::mpsc::Receiver<ImportPart>) -> Result<(), Error> {
        self.run(move |connection| {
            connection.execute_batch("drop table if exists temp.given; create temp table given (loop, key, value)")?;
            loop {
                let (loop_name, values) = match parts.blocking_recv() {
                    Some(ImportPart::Values { loop_name, values }) => (loop_name, values),
                    Some(ImportPart::End) => break,
                    None => return Ok(()),
                };
                let batch = connection.transaction()?;
                for (key, value) in values {
                    batch.prepare_cached("insert into given values (?, ?, ?)")?.execute((&loop_name, key, value))?;
                }
                batch.commit()?;
            }
            connection.execute_batch("insert or replace into state select * from given order by rowid")
        })
        .await
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let (Some(connection), Some(jobs)) = (self.connection.get_mut().take(), self.jobs.get()) {
            let _closed_instead = jobs.send(Job::Run(Box::new(|database| {
                database.spare.extend(connection.execute_batch("rollback").is_ok().then_some(connection))
            })));
        }
    }
}

struct Database {
    path: PathBuf,
    connection: Option<Connection>,
    /// Connections that snapshots have finished with.
    spare: Vec<Connection>,
}

impl Database {
    fn serve(mut self, jobs: &mpsc::Receiver<Job>) {
        while let Ok(first) = jobs.recv() {
            let (mut commits, mut replies) = (Vec::new(), Vec::new());
            for job in std::iter::once(first).chain(jobs.try_iter().take(1024)) {
                match job {
                    Job::Run(read) => read(&mut self),
                    // It has been reported as failed.
                    Job::Commit(_, reply) if reply.is_closed() => {}
                    Job::Commit(commit, reply) => {
                        commits.push(commit);
                        replies.push(reply);
                    }
                }
            }
            if !commits.is_empty() {
                let outcomes = self
                    .with(|connection| commit_all(connection, &commits))
                    .unwrap_or_else(|error| vec![Err(error); commits.len()]);
                replies.into_iter().zip(outcomes).for_each(|(reply, outcome)| drop(reply.send(outcome)));
            }
        }
    }

    /// After an error the file is opened afresh, in case someone has mended it.
    fn with<T>(&mut self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        let mut connection = self.connection.take().map_or_else(|| self.open(), Ok)?;
        let result = work(&mut connection).map_err(|error| self.unavailable(&error))?;
        self.connection = Some(connection);
        Ok(result)
    }

    fn with_snapshot<T>(
        &mut self,
        snapshot: &mut Option<Connection>,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        let connection = match snapshot {
            Some(connection) => connection,
            None => {
                let connection = self.spare.pop().map_or_else(|| self.open(), Ok)?;
                connection.execute_batch("begin").map_err(|error| self.unavailable(&error))?;
                snapshot.insert(connection)
            }
        };
        work(connection).map_err(|error| self.unavailable(&error))
    }

    fn open(&self) -> Result<Connection, Error> {
        crate::sqlite::create_file(&self.path).map_err(|error| self.unavailable(&error))?;
        let (connection, found) =
            crate::sqlite::open(&self.path, FORMAT_VERSION, TABLE).map_err(|error| self.unavailable(&error))?;
        if found > FORMAT_VERSION {
            return Err(Error::NewerFormat { location: self.path.display().to_string(), found });
        }
        Ok(connection)
    }

    fn unavailable(&self, cause: &dyn std::error::Error) -> Error {
        Error::Unavailable(format!(
            "cannot use the state in {}: {cause}; data-dir must be a writable folder with free space",
            self.path.display()
        ))
    }
}

fn commit_all(connection: &mut Connection, commits: &[Commit]) -> rusqlite::Result<Vec<Result<(), Error>>> {
    // After an error the connection is closed, which rolls back.
    connection.prepare_cached("begin immediate")?.execute([])?;
    let outcomes = commits.iter().map(|commit| apply(connection, commit)).collect::<Result<_, _>>()?;
    connection.prepare_cached("commit")?.execute([])?;
    Ok(outcomes)
}

fn apply(connection: &Connection, commit: &Commit) -> rusqlite::Result<Result<(), Error>> {
    let name = &commit.loop_name;
    if let Err(conflict) = check(connection, name, &commit.expected)? {
        return Ok(Err(conflict));
    }
    let mut upsert = connection
        .prepare_cached("insert into state values (?, ?, ?) on conflict do update set value = excluded.value")?;
    let mut delete = connection.prepare_cached("delete from state where loop = ? and key = ?")?;
    for (key, value) in &commit.writes {
        match value {
            Some(value) => upsert.execute(params![name, key, value])?,
            None => delete.execute([name, key])?,
        };
    }
    Ok(Ok(()))
}

fn check(connection: &Connection, loop_name: &str, expected: &Expected) -> rusqlite::Result<Result<(), Error>> {
    for (key, seen) in expected {
        if fingerprint(get(connection, loop_name, key)?.as_deref()) != *seen {
            return Ok(Err(Error::Conflict(key.clone())));
        }
    }
    Ok(Ok(()))
}

fn get(connection: &Connection, loop_name: &str, key: &str) -> rusqlite::Result<Option<Vec<u8>>> {
    connection
        .prepare_cached("select value from state where loop = ? and key = ?")?
        .query_row([loop_name, key], |row| row.get(0))
        .optional()
}
