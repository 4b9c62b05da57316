//! Queries on the database that the loop's `postgres` setting names.
//!
//! A statement starts when its function is called, so several can run at once. Dropping its future,
//! as [`timeout`](crate::timeout) does, cancels it on the server.
//!
//! ```
//! use wasm_iterate_sdk::postgres::Transaction;
//! use wasm_iterate_sdk::{Context, Next, Result};
//!
//! async fn archive(_: Context) -> Result {
//!     let transaction = Transaction::begin();
//!     for row in &transaction.query("delete from carts where idle_days > $1 returning id", &[&30]).await? {
//!         let id: i64 = row.get("id")?;
//!         transaction.execute("insert into abandoned values ($1)", &[&id]).await?;
//!     }
//!     transaction.commit().await?;
//!     Ok(Next::Wait)
//! }
//! ```

mod error;
mod row;
mod value;

use std::rc::Rc;
use std::time::Duration;

pub use self::error::Error;
pub use self::row::{Column, Row};
pub use self::value::{FromValue, Json, Numeric, ToValue};
pub use crate::bindings::wasm_iterate::postgres::client::{Scalar, ServerError, Value};
use crate::sys::{finish, postgres};

/// The values of `$1`, `$2` and so on.
pub type Params<'a> = &'a [&'a dyn ToValue];

/// Runs one statement on a pooled connection, and gives its rows.
pub fn query(sql: &str, params: Params<'_>) -> impl Future<Output = Result<Vec<Row>, Error>> + use<> {
    rows(postgres::query(sql, &values(params)))
}

/// Runs one statement on a pooled connection, and gives how many rows it affected or returned.
pub fn execute(sql: &str, params: Params<'_>) -> impl Future<Output = Result<u64, Error>> + use<> {
    count(postgres::execute(sql, &values(params)))
}

/// Has the host run a statement after every `period`, whatever the handler is doing, until the result is dropped or
/// the iteration ends. That keeps a lease for as long as its holder lives. Failures are ignored.
pub fn repeat(sql: &str, params: Params<'_>, period: Duration) -> impl Sized + use<> {
    postgres::repeat(sql, &values(params), period.as_millis().try_into().unwrap_or(u32::MAX))
}

/// Statements that run in order on one connection, and take effect together.
///
/// One that is dropped without [`commit`](Self::commit) or [`rollback`](Self::rollback) is rolled
/// back, and fails the iteration unless its last statement failed or was cancelled.
#[must_use = "a transaction must be committed or rolled back"]
pub struct Transaction(postgres::Transaction);

impl Transaction {
    /// Starts a transaction. It takes a connection with its first statement.
    pub fn begin() -> Self {
        Self(postgres::Transaction::new())
    }

    /// Like [`query`], inside the transaction.
    pub fn query(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<Vec<Row>, Error>> + use<> {
        rows(self.0.query(sql, &values(params)))
    }

    /// Like [`execute`], inside the transaction.
    pub fn execute(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<u64, Error>> + use<> {
        count(self.0.execute(sql, &values(params)))
    }

    /// Makes the statements take effect. It fails if one of them has aborted the transaction.
    pub async fn commit(self) -> Result<(), Error> {
        count(self.0.commit()).await.map(drop)
    }

    /// Undoes the statements.
    pub async fn rollback(self) -> Result<(), Error> {
        count(self.0.rollback()).await.map(drop)
    }
}

fn values(params: Params<'_>) -> Vec<Value> {
    params.iter().map(|param| param.to_value()).collect()
}

async fn rows(pending: postgres::Pending) -> Result<Vec<Row>, Error> {
    let result = finish(pending).await?;
    let columns: Rc<[String]> = result.columns.into();
    Ok(result.rows.into_iter().map(|cells| Row { columns: columns.clone(), cells }).collect())
}

async fn count(pending: postgres::Pending) -> Result<u64, Error> {
    Ok(finish(pending).await?.count)
}
