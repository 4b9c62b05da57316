//! The `wasm-iterate:postgres` interface.

mod backend;
pub mod decode;
mod encode;
mod noted;
mod observed;
mod scripted;
mod statements;
mod timestamp;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use wasmtime::Result;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::{DynPollable, Pollable};
use wasmtime_wasi::{WasiCtxBuilder, WasiView};
use wasmtime_wasi_http::WasiHttpView;

use self::backend::Database;
use self::observed::Observed;
use self::scripted::ScriptedDatabase;
pub use self::statements::Transaction;
use self::statements::{Job, Statements, TransactionEnd};
use super::InstanceContext;
use super::bindings::wasm_iterate::postgres::client::{self as wit, Host, HostPending, HostTransaction, Value};
use super::unit::{Access, Capability, Effects, GrantContext, HasAccess};
use crate::config::{LoopSettings, Size};
use crate::outcome::Failure;
use crate::policy::blame::{Evidence, Incident};
use crate::postgres::{self, Allowance, Error, Pool, Reply, Statement, Target};
use crate::scenario::{PollableKind, Ungranted};

/// So that lanes which each hold a transaction can still run a statement beside it.
const SPARE_CONNECTIONS: u32 = 10;
/// The least that the host holds for an instance, so that the largest statement and result always fit.
const LEAST_ALLOWANCE: Size = Size(65 << 20);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

pub struct Postgres {
    instance: Arc<InstanceContext>,
    granted: Option<(Arc<dyn Database>, Arc<Allowance>)>,
    /// Made by an iteration's first call, so that one which makes none pays nothing.
    statements: Option<Box<Statements>>,
}

/// A statement that has been started. Dropping it closes the channel, which cancels the statement.
pub enum Pending {
    Running(oneshot::Receiver<Result<Reply, Error>>),
    /// Rows are decoded only when they are taken, since values can be far larger than their text.
    Ready(Result<Reply, wit::Error>),
}

enum Destination {
    Pool,
    Repeated(Duration),
    Transaction(Resource<Transaction>),
}

impl Capability for Postgres {
    type Grant = Option<Arc<dyn Database>>;

    const SETTINGS: &[&str] = &["postgres"];

    fn link<T: WasiHttpView + 'static>(linker: &mut Linker<T>, access: fn(&mut T) -> Access<'_, Self>) -> Result<()> {
        wit::add_to_linker::<_, HasAccess<Self>>(linker, access)
    }

    fn grant(context: &GrantContext<'_>, _: Option<&Self::Grant>) -> Result<Self::Grant, crate::error::Error> {
        if let Some(script) = context.script {
            return Ok((!script.denies(Ungranted::Postgres)).then(|| Arc::new(ScriptedDatabase(script.clone())) as _));
        }
        let GrantContext { settings, trust, threads, .. } = *context;
        let Some(url) = &settings.postgres else { return Ok(None) };
        let refuse = |problem| crate::error::Error::setting("postgres", problem);
        let target = Target::parse(&url.reveal(), trust).map_err(|error| refuse(format!("{error:#}")))?;
        if target.application_name.is_some() && settings.db_connection_budget.is_some() {
            let problem =
                "db-connection-budget counts connections by a name of its own; remove application_name or PGAPPNAME";
            return Err(refuse(problem.into()));
        }
        let size = settings.postgres_pool_size.map_or(settings.lanes() + SPARE_CONNECTIONS, Into::into);
        let purpose = postgres::Purpose {
            application_name: postgres::application_name(&settings.name),
            longest_transaction: Some(settings.max_iteration_time)
                .filter(|limit| !limit.is_zero())
                .map(|limit| limit.saturating_add(Duration::from_secs(5))),
        };
        Ok(Some(Pool::new(url.clone(), trust.clone(), purpose, size, threads.clone())))
    }

    fn denied_import(settings: &LoopSettings) -> Option<&'static str> {
        settings.postgres.is_none().then_some("wasm-iterate:postgres/")
    }

    async fn attach(
        grant: &Self::Grant,
        instance: &Arc<InstanceContext>,
        _: &mut WasiCtxBuilder,
    ) -> Result<Self, Failure> {
        let allowance = || Allowance::new(instance.settings.max_memory.max(LEAST_ALLOWANCE));
        let granted = grant.clone().map(|database| (database, allowance()));
        Ok(Self { instance: instance.clone(), granted, statements: None })
    }

    #[inline]
    fn has_effects(&self) -> bool {
        self.statements.is_some()
    }

    async fn end_iteration(&mut self, evidence: &mut Evidence) -> Effects {
        let Some(statements) = self.statements.take() else { return Effects::Stand };
        let was_stopped =
            evidence.judge().is_err_and(|failure| failure.reason.is_crash() || !failure.reason.is_handlers_fault());
        let findings = statements.end(was_stopped).await;
        evidence.incidents.extend(findings.outage.map(Incident::Outage));
        if !findings.left_open {
            return Effects::Stand;
        }
        evidence.incidents.push(Incident::TransactionLeftOpen);
        Effects::Undone
    }
}

impl Host for Access<'_, Postgres> {
    fn query(&mut self, sql: String, params: Vec<Value>) -> Result<Resource<Pending>> {
        self.start(Destination::Pool, statement(sql, params, true), None)
    }

    fn execute(&mut self, sql: String, params: Vec<Value>) -> Result<Resource<Pending>> {
        self.start(Destination::Pool, statement(sql, params, false), None)
    }

    fn repeat(&mut self, sql: String, params: Vec<Value>, period_ms: u32) -> Result<Resource<Pending>> {
        let period = Duration::from_millis(period_ms.into()).max(SHORTEST_PERIOD);
        self.start(Destination::Repeated(period), statement(sql, params, false), None)
    }
}

impl HostTransaction for Access<'_, Postgres> {
    fn new(&mut self) -> Result<Resource<Transaction>> {
        let transaction = self.capability.statements().map_or_else(Transaction::detached, |(all, _)| all.begin());
        Ok(self.table().push(transaction)?)
    }

    fn query(&mut self, this: Resource<Transaction>, sql: String, params: Vec<Value>) -> Result<Resource<Pending>> {
        self.start(Destination::Transaction(this), statement(sql, params, true), None)
    }

    fn execute(&mut self, this: Resource<Transaction>, sql: String, params: Vec<Value>) -> Result<Resource<Pending>> {
        self.start(Destination::Transaction(this), statement(sql, params, false), None)
    }

    fn commit(&mut self, this: Resource<Transaction>) -> Result<Resource<Pending>> {
        self.start(Destination::Transaction(this), Statement::new("commit", []), Some(TransactionEnd::Commit))
    }

    fn rollback(&mut self, this: Resource<Transaction>) -> Result<Resource<Pending>> {
        self.start(Destination::Transaction(this), Statement::new("rollback", []), Some(TransactionEnd::Rollback))
    }

    fn drop(&mut self, this: Resource<Transaction>) -> Result<()> {
        Ok(self.table().delete(this).map(drop)?)
    }
}

impl HostPending for Access<'_, Postgres> {
    fn subscribe(&mut self, this: Resource<Pending>) -> Result<Resource<DynPollable>> {
        let pollable = wasmtime_wasi::p2::subscribe(self.table(), this)?;
        Ok(self.capability.instance.inputs.name_pollable(pollable, PollableKind::Query))
    }

    async fn column_types(&mut self, this: Resource<Pending>) -> Result<Vec<String>> {
        Ok(self.answer(&this).await?.as_ref().map_or_default(decode::type_names))
    }

    async fn wait(&mut self, this: Resource<Pending>) -> Result<Result<wit::Rows, wit::Error>> {
        let answer = self.answer(&this).await?;
        let answer = std::mem::replace(answer, Err(wit::Error::Other("this outcome was already taken".into())));
        Ok(answer.and_then(|reply| Ok(decode::rows(reply)?)))
    }

    fn drop(&mut self, this: Resource<Pending>) -> Result<()> {
        Ok(self.table().delete(this).map(drop)?)
    }
}

impl Postgres {
    fn statements(&mut self) -> Option<(&Statements, &Arc<Allowance>)> {
        let Some((database, allowance)) = &self.granted else {
            self.instance.deny("denied a Postgres query; allow it with --postgres URL".into());
            self.instance.note_denial(Ungranted::Postgres);
            return None;
        };
        let new = || Box::new(Statements::new(database.clone(), self.instance.clock.database().clone()));
        Some((self.statements.get_or_insert_with(new), allowance))
    }
}

impl Access<'_, Postgres> {
    async fn answer(&mut self, pending: &Resource<Pending>) -> Result<&mut Result<Reply, wit::Error>> {
        Ok(self.capability.instance.wait(self.wasi.ctx().table.get_mut(pending)?.answer()).await)
    }

    fn start(
        &mut self,
        destination: Destination,
        statement: Statement,
        ends: Option<TransactionEnd>,
    ) -> Result<Resource<Pending>> {
        let instance = self.capability.instance.clone();
        instance.inputs.call();
        let Some((statements, allowance)) = self.capability.statements() else {
            return Ok(self.table().push(Pending::Ready(Err(wit::Error::Denied)))?);
        };
        let statement = match ends {
            None => allowance.hold(statement.size()).map(|held| Statement { held, ..statement }),
            // A transaction can be ended however much is held.
            Some(_) => Ok(statement),
        };
        let pending = match statement {
            Err(error) => Pending::Ready(Err(error.into())),
            Ok(statement) => {
                let (reply, answer) = oneshot::channel();
                let is_repeated = matches!(destination, Destination::Repeated(_));
                let observed = (!is_repeated).then(|| Observed::begin(&instance, &statement));
                let job = Job { statement, ends, reply, observed };
                match destination {
                    Destination::Pool => statements.start(job),
                    Destination::Repeated(period) => statements.repeat(job, period),
                    Destination::Transaction(transaction) => self.table().get(&transaction)?.enqueue(job)?,
                }
                Pending::Running(answer)
            }
        };
        Ok(self.table().push(pending)?)
    }
}

impl Pending {
    async fn answer(&mut self) -> &mut Result<Reply, wit::Error> {
        loop {
            match self {
                Self::Ready(answer) => return answer,
                Self::Running(answer) => {
                    let gone = |_| Err(Error::Invalid("the statement's transaction or iteration has ended".into()));
                    *self = Self::Ready(answer.await.unwrap_or_else(gone).map_err(Into::into));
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

fn statement(sql: String, params: Vec<Value>, keep_rows: bool) -> Statement {
    Statement { sql, params: params.into_iter().map(encode::param).collect(), keep_rows, held: Default::default() }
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
            Error::Unavailable { why, .. } => Self::Unavailable(why),
            Error::TooLarge(why) => Self::TooLarge(why),
            Error::Invalid(why) => Self::Other(why),
        }
    }
}
