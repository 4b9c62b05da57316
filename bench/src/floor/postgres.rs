//! The least that can answer `wasm-iterate:postgres`: one connection of tokio-postgres, with no pool, limits or
//! cancellation. It knows only what the benchmarks ask.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};
use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::{DynPollable, Pollable};

use super::Data;
use super::wasm_iterate::postgres::client::{Error, Host, HostPending, HostTransaction, Rows, Scalar, Value};

pub struct Pending(MaybeDone<BoxFuture<'static, Vec<Row>>>);

pub struct Transaction {
    has_begun: bool,
}

impl Data {
    /// The first poll sends it, so that statements go in the order of their calls.
    fn start<Work>(&mut self, work: impl FnOnce(Arc<Client>) -> Work) -> Result<Resource<Pending>>
    where
        Work: Future<Output = Vec<Row>> + Send + 'static,
    {
        let mut pending = maybe_done(work(self.postgres.clone().unwrap()).boxed());
        (&mut pending).now_or_never();
        Ok(self.table.push(Pending(pending))?)
    }

    fn start_query(&mut self, sql: String, begins: bool) -> Result<Resource<Pending>> {
        self.start(async move |client| {
            let begin = async { if begins { client.batch_execute("begin").await } else { Ok(()) } };
            tokio::try_join!(biased; begin, client.query_typed(&sql, &[])).unwrap().1
        })
    }
}

impl Host for Data {
    fn query(&mut self, sql: String, _: Vec<Value>) -> Result<Resource<Pending>> {
        self.start_query(sql, false)
    }

    fn execute(&mut self, sql: String, _: Vec<Value>) -> Result<Resource<Pending>> {
        self.start_query(sql, false)
    }

    fn repeat(&mut self, _: String, _: Vec<Value>, _: u32) -> Result<Resource<Pending>> {
        wasmtime::bail!("no benchmark repeats a statement")
    }
}

impl HostTransaction for Data {
    fn new(&mut self) -> Result<Resource<Transaction>> {
        Ok(self.table.push(Transaction { has_begun: false })?)
    }

    fn query(&mut self, this: Resource<Transaction>, sql: String, _: Vec<Value>) -> Result<Resource<Pending>> {
        let had_begun = std::mem::replace(&mut self.table.get_mut(&this)?.has_begun, true);
        self.start_query(sql, !had_begun)
    }

    fn execute(&mut self, this: Resource<Transaction>, sql: String, params: Vec<Value>) -> Result<Resource<Pending>> {
        HostTransaction::query(self, this, sql, params)
    }

    fn commit(&mut self, _: Resource<Transaction>) -> Result<Resource<Pending>> {
        self.start(async |client| client.batch_execute("commit").await.map(|()| Vec::new()).unwrap())
    }

    fn rollback(&mut self, _: Resource<Transaction>) -> Result<Resource<Pending>> {
        wasmtime::bail!("no benchmark rolls back")
    }

    fn drop(&mut self, this: Resource<Transaction>) -> Result<()> {
        Ok(self.table.delete(this).map(drop)?)
    }
}

impl HostPending for Data {
    fn subscribe(&mut self, this: Resource<Pending>) -> Result<Resource<DynPollable>> {
        wasmtime_wasi::p2::subscribe(&mut self.table, this)
    }

    fn column_types(&mut self, _: Resource<Pending>) -> Result<Vec<String>> {
        wasmtime::bail!("no benchmark asks for types")
    }

    /// The Rust SDK calls this once the result is there.
    fn wait(&mut self, this: Resource<Pending>) -> Result<Result<Rows, Error>> {
        let rows = Pin::new(&mut self.table.get_mut(&this)?.0).take_output().unwrap();
        let columns = rows.first().map_or_default(Row::columns);
        Ok(Ok(Rows {
            columns: columns.iter().map(|column| column.name().to_owned()).collect(),
            rows: rows.iter().map(|row| (0..row.len()).map(|at| Value::Scalar(cell(row, at))).collect()).collect(),
            count: rows.len() as u64,
        }))
    }

    fn drop(&mut self, this: Resource<Pending>) -> Result<()> {
        Ok(self.table.delete(this).map(drop)?)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for Pending {
    async fn ready(&mut self) {
        (&mut self.0).await;
    }
}

fn cell(row: &Row, at: usize) -> Scalar {
    match *row.columns()[at].type_() {
        Type::INT4 => Scalar::Integer(row.get::<_, i32>(at).into()),
        Type::FLOAT8 => Scalar::Float(row.get(at)),
        _ => Scalar::Text(row.get(at)),
    }
}
