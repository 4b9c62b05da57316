//! Opening the host's SQLite files.

use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode};

/// How long to wait for another process's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// Makes the file private, and makes sure that its name survives a power cut as its contents will.
pub fn create_file(path: &Path) -> std::io::Result<()> {
    let Some(folder) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    std::fs::File::options().create(true).append(true).mode(0o600).open(path)?;
    folder
        .ancestors()
        .take(2)
        .filter_map(|folder| std::fs::File::open(folder).ok())
        .try_for_each(|folder| folder.sync_all())
}

/// Opens a file for durable writes, and gives the format that it had. A new one is given `tables`, in this `format`.
pub fn open(path: &Path, format: u32, tables: &str) -> rusqlite::Result<(Connection, u32)> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    let found = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if found <= format {
        connection.execute_batch("pragma synchronous = full; pragma fullfsync = on")?;
        switch_to_wal(&connection)?;
    }
    if found == 0 {
        connection.execute_batch(&format!("begin immediate; {tables}; pragma user_version = {format}; commit"))?;
    }
    Ok((connection, found))
}

/// SQLite does not wait its turn when two processes switch a new file at once.
fn switch_to_wal(connection: &Connection) -> rusqlite::Result<()> {
    let start = Instant::now();
    loop {
        match connection.execute_batch("pragma journal_mode = wal") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && start.elapsed() < BUSY_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(fastrand::u64(1..10)))
            }
            outcome => return outcome,
        }
    }
}
