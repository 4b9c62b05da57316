//! State in Postgres, shared by every host of a namespace.

use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::{Mutex, OnceCell, OwnedSemaphorePermit, Semaphore};

use super::{Commit, Error, Expected, FORMAT_VERSION, StateReader, StateStore, StoredValue, in_time};
use crate::config::Secret;
use crate::postgres::{self, Connection, Pool, Pooled, Reply, Statement, Target};
use crate::tls::Trust;

const POOL_SIZE: u32 = 8;
/// So that snapshots always leave connections for commits.
const MAX_SNAPSHOTS: usize = 4;
/// Rows that always fit one result, at the largest size of a value.
const DUMP_PAGE: usize = 15;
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
        match self.query(statement).await?.rows.first().map(Vec::as_slice) {
            Some(row @ [Some(_), _]) => Err(Error::Conflict(text(row, 0))),
            Some(row @ [None, Some(_)]) => Ok(Some(bytes(row, 1))),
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
impl StateStore for Postgres {
    fn location(&self) -> String {
        self.location.clone()
    }

    fn exists(&self) -> bool {
        true
    }

    fn snapshot(&self) -> Option<Arc<dyn StateReader>> {
        let permit = self.snapshots.clone().try_acquire_owned().ok()?;
        let pinned = Pinned { connection: Mutex::default(), _permit: permit };
        Some(Arc::new(Self { pinned: Some(Arc::new(pinned)), ..self.clone() }))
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

    async fn dump(&self, loop_name: Option<&str>) -> Result<Vec<StoredValue>, Error> {
        let sql = "declare dump cursor for
                   select encode(convert_to(loop, 'UTF8'), 'hex'), encode(key, 'hex'), encode(value, 'hex')
                   from wasm_iterate_state where namespace = $1 and $2 in ('', loop) order by loop, key";
        let declare = self.statement(sql, loop_name.unwrap_or_default(), []);
        self.with(async move |connection| {
            connection.run(&Statement::new("begin read only", [])).await?;
            connection.run(&declare).await?;
            let (fetch, mut entries) = (Statement::new(&format!("fetch {DUMP_PAGE} from dump"), []), Vec::new());
            loop {
                let rows = connection.run(&fetch).await?.rows;
                entries.extend(rows.iter().map(|row| StoredValue {
                    loop_name: text(row, 0),
                    key: text(row, 1),
                    value: bytes(row, 2),
                }));
                if rows.len() < DUMP_PAGE {
                    return Ok(entries);
                }
            }
        })
        .await
    }

    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        let name = &commit.loop_name;
        // The timeout frees the lock if this host vanishes, and a commit must not be less durable than we promise.
        let lock = self.statement(
            "select set_config('idle_in_transaction_session_timeout', '30s', true),
                    set_config('synchronous_commit',
                               replace(current_setting('synchronous_commit'), 'off', 'on'), true),
                    pg_advisory_xact_lock(hashtext('wasm-iterate ' || $1), hashtext($2))",
            name,
            [],
        );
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
            let conflict = connection.run(&check).await?.rows.first().map(|row| text(row, 0));
            if conflict.is_none() {
                connection.run(&write).await?;
            }
            connection.run(&Statement::new("commit", [])).await?;
            Ok(conflict)
        });
        conflict.await?.map_or(Ok(()), |key| Err(Error::Conflict(key)))
    }
}

/// Makes the tables if they are missing, and gives their format.
async fn prepare(connection: &mut Connection) -> Result<u32, postgres::Error> {
    let mut run = async |sql: &str| connection.run(&Statement::new(sql, [])).await;
    if run("select where to_regclass('wasm_iterate_format') is null").await?.count > 0 {
        run("begin isolation level read committed").await?;
        run("select pg_advisory_xact_lock(hashtext('wasm-iterate tables'))").await?;
        run("create table if not exists wasm_iterate_state
             (namespace text, loop text, key bytea, value bytea not null, primary key (namespace, loop, key))")
        .await?;
        run(&format!("create table if not exists wasm_iterate_format as select {FORMAT_VERSION} as version")).await?;
        run(&format!("do $$ {} $$", postgres::KEEP_NEW_TABLES_PRIVATE)).await?;
        run("commit").await?;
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

fn bytes(row: &[Option<Bytes>], column: usize) -> Vec<u8> {
    row.get(column).and_then(|cell| hex::decode(cell.as_ref()?).ok()).unwrap_or_default()
}

fn text(row: &[Option<Bytes>], column: usize) -> String {
    String::from_utf8_lossy(&bytes(row, column)).into_owned()
}
