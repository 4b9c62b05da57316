//! The `wasm-iterate:postgres` interface.

pub mod decode;
mod encode;
mod session;

use tokio::sync::oneshot;
use wasmtime::Result;
use wasmtime::component::{Resource, ResourceTable};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::p2::{DynPollable, Pollable};

use self::session::{Ending, Job};
pub use self::session::{Session, Transaction};
use super::Sandbox;
use super::bindings::wasm_iterate::postgres::client::{self as wit, Host, HostPending, HostTransaction, Value};
use crate::postgres::{Error, Statement};

type Answer = Result<wit::Rows, wit::Error>;

/// A statement that has been started. Dropping it closes the channel, which cancels the statement.
pub enum Pending {
    Running(oneshot::Receiver<Answer>),
    Ready(Answer),
}

impl Host for Sandbox {
    fn query(&mut self, sql: String, params: Vec<Value>) -> Result<Resource<Pending>> {
        self.start(None, statement(sql, params, true), None)
    }

    fn execute(&mut self, sql: String, params: Vec<Value>) -> Result<Resource<Pending>> {
        self.start(None, statement(sql, params, false), None)
    }
}

impl HostTransaction for Sandbox {
    fn new(&mut self) -> Result<Resource<Transaction>> {
        let transaction = self.session().map_or_else(Transaction::detached, Session::begin);
        Ok(self.table().push(transaction)?)
    }

    fn query(&mut self, this: Resource<Transaction>, sql: String, params: Vec<Value>) -> Result<Resource<Pending>> {
        self.start(Some(this), statement(sql, params, true), None)
    }

    fn execute(&mut self, this: Resource<Transaction>, sql: String, params: Vec<Value>) -> Result<Resource<Pending>> {
        self.start(Some(this), statement(sql, params, false), None)
    }

    fn commit(&mut self, this: Resource<Transaction>) -> Result<Resource<Pending>> {
        self.start(Some(this), Ok(Statement::new("commit", [])), Some(Ending::Commit))
    }

    fn rollback(&mut self, this: Resource<Transaction>) -> Result<Resource<Pending>> {
        self.start(Some(this), Ok(Statement::new("rollback", [])), Some(Ending::Rollback))
    }

    fn drop(&mut self, this: Resource<Transaction>) -> Result<()> {
        Ok(self.table().delete(this).map(drop)?)
    }
}

impl HostPending for Sandbox {
    fn subscribe(&mut self, this: Resource<Pending>) -> Result<Resource<DynPollable>> {
        wasmtime_wasi::p2::subscribe(self.table(), this)
    }

    async fn wait(&mut self, this: Resource<Pending>) -> Result<Answer> {
        let pending = self.table().get_mut(&this)?;
        let answer = pending.answer().await;
        Ok(std::mem::replace(answer, Err(wit::Error::Other("this outcome was already taken".into()))))
    }

    fn drop(&mut self, this: Resource<Pending>) -> Result<()> {
        Ok(self.table().delete(this).map(drop)?)
    }
}

impl Sandbox {
    fn table(&mut self) -> &mut ResourceTable {
        self.wasi.ctx().table
    }

    fn session(&mut self) -> Option<&Session> {
        let Some(pool) = &self.grants.postgres else {
            self.grants.deny(&self.clock, "denied a Postgres query; allow it with --postgres URL".into());
            return None;
        };
        Some(self.postgres.get_or_insert_with(|| Box::new(Session::new(pool.clone(), self.clock.database().clone()))))
    }

    fn start(
        &mut self,
        transaction: Option<Resource<Transaction>>,
        statement: Result<Statement, Error>,
        ending: Option<Ending>,
    ) -> Result<Resource<Pending>> {
        let (reply, answer) = oneshot::channel();
        let pending = match (self.session(), statement) {
            (None, _) => Pending::Ready(Err(wit::Error::Denied)),
            (_, Err(error)) => Pending::Ready(Err(error.into())),
            (Some(session), Ok(statement)) => {
                let job = Job { statement, ending, reply };
                match transaction {
                    None => session.start(job),
                    Some(transaction) => self.table().get(&transaction)?.enqueue(job)?,
                }
                Pending::Running(answer)
            }
        };
        Ok(self.table().push(pending)?)
    }
}

impl Pending {
    async fn answer(&mut self) -> &mut Answer {
        loop {
            match self {
                Self::Ready(answer) => return answer,
                Self::Running(answer) => {
                    let gone = |_| Err(wit::Error::Other("the statement's transaction or iteration has ended".into()));
                    *self = Self::Ready(answer.await.unwrap_or_else(gone));
                }
            }
        }
    }
}

#[async_trait::async_trait]
impl Pollable for Pending {
    async fn ready(&mut self) {
        self.answer().await;
    }
}

fn statement(sql: String, params: Vec<Value>, keep_rows: bool) -> Result<Statement, Error> {
    Ok(Statement { sql, params: params.into_iter().map(encode::param).collect::<Result<_, _>>()?, keep_rows })
}

impl From<Error> for wit::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(error) => Self::Server(wit::ServerError {
                sqlstate: error.code,
                message: error.message,
                detail: error.detail,
                hint: error.hint,
                constraint: error.constraint,
            }),
            Error::Unavailable(why) => Self::Unavailable(why),
            Error::TooLarge => Self::TooLarge(error.to_string()),
            Error::Invalid(why) => Self::Other(why),
        }
    }
}
