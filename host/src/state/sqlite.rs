//! State in a local SQLite file. One thread owns it, and commits that arrive together share one sync.

use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use tokio::sync::oneshot;

use super::{Commit, Entry, Error, FORMAT_VERSION, StateStore, fingerprint};

/// How long to wait for another process's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Sqlite {
    path: PathBuf,
    jobs: OnceLock<mpsc::Sender<Job>>,
}

enum Job {
    Read(Box<dyn FnOnce(&mut Database) + Send>),
    Commit(Commit, oneshot::Sender<Result<(), Error>>),
}

impl Sqlite {
    pub fn new(data_dir: &Path) -> Self {
        let path = data_dir.join("state.db");
        Self { path: std::path::absolute(&path).unwrap_or(path), jobs: OnceLock::new() }
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit(|reply| Job::Read(Box::new(move |database| drop(reply.send(database.with(query)))))).await
    }

    async fn submit<T>(&self, job: impl FnOnce(oneshot::Sender<Result<T, Error>>) -> Job) -> Result<T, Error> {
        let jobs = self.jobs.get_or_init(|| {
            let (sender, jobs) = mpsc::channel();
            let database = Database { path: self.path.clone(), connection: None };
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
impl StateStore for Sqlite {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    fn exists(&self) -> bool {
        self.path.exists()
    }

    async fn get(&self, loop_name: &str, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let (loop_name, key) = (loop_name.to_owned(), key.to_owned());
        self.read(move |connection| get(connection, &loop_name, &key)).await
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

    async fn loops(&self) -> Result<Vec<String>, Error> {
        self.read(|connection| {
            connection
                .prepare("select distinct loop from state order by loop")?
                .query_map([], |row| row.get(0))?
                .collect()
        })
        .await
    }

    async fn dump(&self, loop_name: Option<&str>) -> Result<Vec<Entry>, Error> {
        let loop_name = loop_name.map(str::to_owned);
        self.read(move |connection| {
            let mut select = connection
                .prepare("select loop, key, value from state where ?1 is null or loop = ?1 order by loop, key")?;
            select
                .query_map([loop_name], |row| {
                    Ok(Entry { loop_name: row.get(0)?, key: row.get(1)?, value: row.get(2)? })
                })?
                .collect()
        })
        .await
    }

    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        self.submit(|reply| Job::Commit(commit, reply)).await
    }
}

struct Database {
    path: PathBuf,
    connection: Option<Connection>,
}

impl Database {
    fn serve(mut self, jobs: &mpsc::Receiver<Job>) {
        while let Ok(first) = jobs.recv() {
            let (mut commits, mut replies) = (Vec::new(), Vec::new());
            for job in std::iter::once(first).chain(jobs.try_iter().take(1024)) {
                match job {
                    Job::Read(read) => read(&mut self),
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

    fn open(&self) -> Result<Connection, Error> {
        self.create_file().map_err(|error| self.unavailable(&error))?;
        // SQLite does not wait its turn when two processes switch a new file to WAL at once.
        let folder = self.path.parent().and_then(|folder| std::fs::File::open(folder).ok());
        let _best_effort = folder.as_ref().map(std::fs::File::lock);
        let (connection, found) = prepare(&self.path).map_err(|error| self.unavailable(&error))?;
        if found > FORMAT_VERSION {
            return Err(Error::NewerFormat { location: self.path.display().to_string(), found });
        }
        Ok(connection)
    }

    /// Makes the file private, and makes sure that its name survives a power cut as its contents will.
    fn create_file(&self) -> std::io::Result<()> {
        let Some(folder) = self.path.parent().filter(|_| !self.path.exists()) else { return Ok(()) };
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        std::fs::File::options().create(true).append(true).mode(0o600).open(&self.path)?;
        folder
            .ancestors()
            .take(2)
            .filter_map(|folder| std::fs::File::open(folder).ok())
            .try_for_each(|folder| folder.sync_all())
    }

    fn unavailable(&self, cause: &dyn std::error::Error) -> Error {
        Error::Unavailable(format!(
            "cannot use the state in {}: {cause}; data-dir must be a writable folder with free space",
            self.path.display()
        ))
    }
}

/// Opens the file, sets it up if it is new, and gives the format that it had.
fn prepare(path: &Path) -> rusqlite::Result<(Connection, u32)> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    let found = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found <= FORMAT_VERSION {
        connection.execute_batch("pragma synchronous = full; pragma fullfsync = on; pragma journal_mode = wal")?;
    }
    if found == 0 {
        connection.execute_batch(&format!(
            "begin immediate;
             create table if not exists state
                 (loop text not null, key text not null, value blob not null, primary key (loop, key));
             pragma user_version = {FORMAT_VERSION};
             commit"
        ))?;
    }
    Ok((connection, found))
}

fn commit_all(connection: &mut Connection, commits: &[Commit]) -> rusqlite::Result<Vec<Result<(), Error>>> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let outcomes = commits.iter().map(|commit| apply(&transaction, commit)).collect::<Result<_, _>>()?;
    transaction.commit()?;
    Ok(outcomes)
}

fn apply(connection: &Connection, commit: &Commit) -> rusqlite::Result<Result<(), Error>> {
    let name = &commit.loop_name;
    for (key, expected) in &commit.expected {
        if fingerprint(get(connection, name, key)?.as_deref()) != *expected {
            return Ok(Err(Error::Conflict(key.clone())));
        }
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

fn get(connection: &Connection, loop_name: &str, key: &str) -> rusqlite::Result<Option<Vec<u8>>> {
    connection
        .prepare_cached("select value from state where loop = ? and key = ?")?
        .query_row([loop_name, key], |row| row.get(0))
        .optional()
}
