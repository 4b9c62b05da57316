//! State in Postgres, shared by every host of a namespace.

use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use tokio::sync::{Mutex, OnceCell, OwnedSemaphorePermit, Semaphore, mpsc};

use super::{
    Commit, Error, Expected, FORMAT_VERSION, ImportPart, IterationStore, StateReader, StateStore, StoredValue, in_time,
};
use crate::config::Secret;
use crate::postgres::{self, Connection, DURABLY, Pool, Pooled, Reply, Row, Statement, Target, create_tables};
use crate::tls::Trust;

const POOL_SIZE: u32 = 8;
/// So that snapshots always leave connections for commits.
const MAX_SNAPSHOTS: usize = 4;
/// Rows that always fit one result, at the largest size of a value.
const EXPORT_PAGE: usize = 15;
/// The first of the keys in `$3` whose value lacks the hash in `$4`.
const FIRST_CHANGED: &str = "select seen.key from unnest($3::text[], $4::text[]) as seen (key, hash)
    left join wasm_iterate_state as stored on (namespace, loop, stored.key) = ($1, $2, decode(seen.key, 'hex'))
    where encode(sha256(stored.value), 'hex') is distinct from seen.hash limit 1";

/// What shuts everyone, and Supabase's anonymous roles, out of tables that were made open to them.
const EXPOSED: &str =
    "select distinct format('revoke all on %s from %s', class.oid::regclass, coalesce(rolname, 'public'))
    from pg_class as class cross join aclexplode(relacl) left join pg_roles on pg_roles.oid = grantee
    where class.oid in (to_regclass('wasm_iterate_state'), to_regclass('wasm_iterate_format'))
        and pg_has_role(relowner, 'usage') and grantee <> relowner
        and (grantee = 0 or rolname in ('anon', 'authenticated'))";

#[derive(Clone)]
pub struct Postgres {
    pool: Arc<Pool>,
    namespace: String,
    location: String,
    prepared: Arc<OnceCell<()>>,
    snapshots: Arc<Semaphore>,
    pinned: Option<Arc<Pinned>>,
}

/// From a snapshot's first read on, a connection of its own that is in a transaction.
struct Pinned {
    connection: Mutex<Option<Pooled>>,
    _permit: OwnedSemaphorePermit,
}

impl Postgres {
    pub fn new(url: Secret, namespace: &str) -> anyhow::Result<Self> {
        let target =
            Target::parse(&url.reveal(), &Trust::default()).context("state-store must be `local` or a Postgres URL")?;
        let database = target.dbname;
        Ok(Self {
            location: format!("the table wasm_iterate_state of the Postgres database {database}"),
            pool: Pool::new(url, Trust::default(), "wasm-iterate state".into(), POOL_SIZE, Default::default()),
            namespace: namespace.to_owned(),
            prepared: Arc::default(),
            snapshots: Arc::new(Semaphore::new(MAX_SNAPSHOTS)),
            pinned: None,
        })
    }

    /// Lends a connection to `work`. One that `work` leaves in a transaction is closed, which rolls it back.
    async fn with<T>(&self, work: impl AsyncFnOnce(&mut Connection) -> Result<T, postgres::Error>) -> Result<T, Error> {
        let mut borrowed = None;
        let attempt = async {
            let Some(pinned) = &self.pinned else {
                let connection: &mut Pooled = borrowed.insert(self.connect().await?);
                return work(connection).await.map_err(|error| self.unavailable(&error));
            };
            let mut snapshot = pinned.connection.lock().await;
            let connection = match &mut *snapshot {
                Some(connection) => connection,
                none => {
                    let connection = none.insert(self.connect().await?);
                    let begin = Statement::new("begin isolation level repeatable read read only", []);
                    connection.run(&begin).await.map_err(|error| self.unavailable(&error))?;
                    connection
                }
            };
            work(connection).await.map_err(|error| self.unavailable(&error))
        };
        let outcome = in_time(&self.location, attempt).await;
        if let Some(connection) = borrowed {
            let _outcome_says_it_all = connection.finish().await;
        }
        outcome
    }

    async fn connect(&self) -> Result<Pooled, Error> {
        let mut connection = self.pool.get().await.map_err(|error| self.unavailable(&error))?;
        let prepare = async || match prepare(&mut connection).await.map_err(|error| self.unavailable(&error))? {
            found if found > FORMAT_VERSION => Err(Error::NewerFormat { location: self.location.clone(), found }),
            _ => Ok(()),
        };
        self.prepared.get_or_try_init(prepare).await?;
        Ok(connection)
    }

    /// A transaction that may take as long as its data needs.
    async fn begin_long(&self, mode: &str) -> Result<Pooled, Error> {
        let mut connection = in_time(&self.location, self.connect()).await?;
        for sql in [
            &format!("begin {mode}"),
            "set local statement_timeout = 0",
            "set local idle_in_transaction_session_timeout = 0",
        ] {
            connection.run(&Statement::new(sql, [])).await.map_err(|error| self.unavailable(&error))?;
        }
        Ok(connection)
    }

    fn unavailable(&self, cause: &postgres::Error) -> Error {
        Error::Unavailable(format!("cannot use the state in {} (state-store): {cause}", self.location))
    }

    /// A statement whose first two parameters are the namespace and the loop.
    fn statement(&self, sql: &str, loop_name: &str, rest: impl IntoIterator<Item = String>) -> Statement {
        Statement::new(sql, [self.namespace.clone(), loop_name.to_owned()].into_iter().chain(rest))
    }

    async fn query(&self, statement: Statement) -> Result<Reply, Error> {
        self.with(async move |connection| connection.run(&statement).await).await
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let (Some(mut connection), Ok(runtime)) =
            (self.connection.get_mut().take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(tokio::time::timeout(super::TIME_LIMIT, async move {
                if !connection.is_busy() {
                    let _closed_instead = connection.run(&Statement::new("rollback", [])).await;
                }
                connection.finish().await
            }));
        }
    }
}

#[async_trait]
impl StateReader for Postgres {
    async fn get(&self, loop_name: &str, key: &str, expected: Expected) -> Result<Option<Vec<u8>>, Error> {
        let value = |key: &str| {
            format!(
                "select encode(value, 'hex') from wasm_iterate_state
                 where (namespace, loop, key) = ($1, $2, decode({key}, 'hex'))"
            )
        };
        let statement = if expected.is_empty() {
            self.statement(&format!("select null, ({})", value("$3")), loop_name, [hex::encode(key)])
        } else {
            let params = expected_arrays(&expected).into_iter().chain([hex::encode(key)]);
            self.statement(&format!("select ({FIRST_CHANGED}), ({})", value("$5")), loop_name, params)
        };
        match self.query(statement).await?.rows.get(0) {
            Some(row) if row.get(0).is_some() => Err(Error::Conflict(text(row, 0))),
            Some(row) if row.get(1).is_some() => Ok(Some(bytes(row, 1))),
            _ => Ok(None),
        }
    }

    async fn keys_from(&self, loop_name: &str, start: &str, limit: u32) -> Result<Vec<String>, Error> {
        let sql = "select encode(key, 'hex') from wasm_iterate_state
                   where namespace = $1 and loop = $2 and key >= decode($3, 'hex') order by key limit $4";
        let reply = self.query(self.statement(sql, loop_name, [hex::encode(start), limit.to_string()])).await?;
        Ok(reply.rows.iter().map(|row| text(row, 0)).collect())
    }
}

#[async_trait]
impl IterationStore for Postgres {
    fn location(&self) -> String {
        self.location.clone()
    }

    async fn snapshot(&self, waits: bool) -> Option<Arc<dyn StateReader>> {
        let permit = super::snapshot_permit(&self.snapshots, waits).await?;
        let pinned = Pinned { connection: Mutex::default(), _permit: permit };
        Some(Arc::new(Self { pinned: Some(Arc::new(pinned)), ..self.clone() }))
    }

    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        let name = &commit.loop_name;
        // The timeout frees the lock if this host vanishes.
        let lock = format!(
            "select set_config('idle_in_transaction_session_timeout', '30s', true), {DURABLY},
                    pg_advisory_xact_lock(hashtext('wasm-iterate ' || $1), hashtext($2))"
        );
        let lock = self.statement(&lock, name, []);
        let check = self.statement(FIRST_CHANGED, name, expected_arrays(&commit.expected));
        let write = self.statement(
            "with writes as (
                 select decode(key, 'hex') as key, decode(value, 'hex') as value
                 from unnest($3::text[], $4::text[]) as given (key, value)),
             deleted as (
                 delete from wasm_iterate_state
                 where namespace = $1 and loop = $2 and key in (select key from writes where value is null))
             insert into wasm_iterate_state select $1, $2, key, value from writes where value is not null
             on conflict (namespace, loop, key) do update set value = excluded.value",
            name,
            [array(commit.writes.keys().map(Some)), array(commit.writes.values().map(Option::as_ref))],
        );
        let conflict = self.with(async move |connection| {
            connection.run(&Statement::new("begin isolation level read committed", [])).await?;
            connection.run(&lock).await?;
            let conflict = connection.run(&check).await?.rows.get(0).map(|row| text(row, 0));
            if conflict.is_none() {
                connection.run(&write).await?;
            }
            connection.run(&Statement::new("commit", [])).await?;
            Ok(conflict)
        });
        conflict.await?.map_or(Ok(()), |key| Err(Error::Conflict(key)))
    }
}

#[async_trait]
impl StateStore for Postgres {
    fn exists(&self) -> bool {
        true
    }

    async fn loops(&self) -> Result<Vec<String>, Error> {
        let sql = "select distinct encode(convert_to(loop, 'UTF8'), 'hex') collate \"C\"
                   from wasm_iterate_state where namespace = $1 order by 1";
        Ok(self
            .query(Statement::new(sql, [self.namespace.clone()]))
            .await?
            .rows
            .iter()
            .map(|row| text(row, 0))
            .collect())
    }

    async fn export(&self, loop_name: Option<&str>, values: mpsc::Sender<StoredValue>) -> Result<(), Error> {
        let sql = "declare export cursor for
                   select encode(convert_to(loop, 'UTF8'), 'hex'), encode(key, 'hex'), encode(value, 'hex')
                   from wasm_iterate_state where namespace = $1 and $2 in ('', loop) order by loop, key";
        let mut connection = self.begin_long("read only").await?;
        let mut run = async |statement| connection.run(&statement).await.map_err(|error| self.unavailable(&error));
        run(self.statement(sql, loop_name.unwrap_or_default(), [])).await?;
        loop {
            let rows = run(Statement::new(&format!("fetch {EXPORT_PAGE} from export"), [])).await?.rows;
            for row in rows.iter() {
                let value = StoredValue { loop_name: text(row, 0), key: text(row, 1), value: bytes(row, 2) };
                let _the_reader_says_why = values.send(value).await;
            }
            if rows.len() < EXPORT_PAGE || values.is_closed() {
                return run(Statement::new("rollback", [])).await.map(drop);
            }
        }
    }

    /// The parts wait in a temporary table, so that hosts are not kept from writing while the input is read.
    async fn import(&self, mut parts: mpsc::Receiver<ImportPart>) -> Result<(), Error> {
        let create =
            "create temp table given (loop text, key bytea, value bytea, primary key (loop, key)) on commit drop";
        let add = "insert into given select $1, decode(key, 'hex'), decode(value, 'hex')
                   from unnest($2::text[], $3::text[]) as part (key, value)
                   on conflict (loop, key) do update set value = excluded.value";
        let lock = format!(
            "select {DURABLY}, pg_advisory_xact_lock(hashtext('wasm-iterate ' || $1), hashtext(loop))
             from (select distinct loop from given order by loop) as loops"
        );
        let store = "insert into wasm_iterate_state select $1, * from given
                     on conflict (namespace, loop, key) do update set value = excluded.value";
        let mut connection = self.begin_long("isolation level read committed").await?;
        let mut run = async |statement| connection.run(&statement).await.map_err(|error| self.unavailable(&error));
        run(Statement::new(create, [])).await?;
        loop {
            let params = match parts.recv().await {
                Some(ImportPart::Values { loop_name, values }) => {
                    [loop_name, array(values.keys().map(Some)), array(values.values().map(Some))]
                }
                Some(ImportPart::End) => break,
                None => return Ok(()),
            };
            run(Statement::new(add, params)).await?;
        }
        run(Statement::new(&lock, [self.namespace.clone()])).await?;
        run(Statement::new(store, [self.namespace.clone()])).await?;
        run(Statement::new("commit", [])).await.map(drop)
    }
}

/// Makes the tables if they are missing, and gives their format.
async fn prepare(connection: &mut Connection) -> Result<u32, postgres::Error> {
    let mut run = async |sql: &str| connection.run(&Statement::new(sql, [])).await;
    if run("select where to_regclass('wasm_iterate_format') is null").await?.count > 0 {
        let tables = format!(
            "create table if not exists wasm_iterate_state
                 (namespace text, loop text, key bytea, value bytea not null, primary key (namespace, loop, key));
             create table if not exists wasm_iterate_format as select {FORMAT_VERSION} as version"
        );
        run(&create_tables(&tables).sql).await?;
    }
    let exposed = run(EXPOSED).await?;
    for revoke in (0..exposed.rows.len()).filter_map(|row| exposed.text(row, 0)) {
        run(revoke).await?;
    }
    let reply = run("select max(version) from wasm_iterate_format").await?;
    Ok(reply.text(0, 0).and_then(|text| text.parse().ok()).unwrap_or(FORMAT_VERSION))
}

fn expected_arrays(expected: &Expected) -> [String; 2] {
    [array(expected.iter().map(|(key, _)| Some(key))), array(expected.iter().map(|(_, hash)| hash.as_ref()))]
}

/// Keys and values travel as hex, since either may hold a NUL.
fn array(items: impl Iterator<Item = Option<impl AsRef<[u8]>>>) -> String {
    let items: Vec<_> =
        items.map(|item| item.map_or("NULL".into(), |bytes| format!("\"{}\"", hex::encode(bytes)))).collect();
    format!("{{{}}}", items.join(","))
}

fn bytes(row: Row<'_>, column: usize) -> Vec<u8> {
    row.get(column).and_then(|cell| hex::decode(cell).ok()).unwrap_or_default()
}

fn text(row: Row<'_>, column: usize) -> String {
    String::from_utf8_lossy_owned(bytes(row, column))
}
