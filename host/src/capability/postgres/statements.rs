//! One iteration's statements and transactions, each in a task that cleans up after itself.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use wasmtime::component::ResourceTableError;

use super::backend::{Database, DatabaseConnection};
use super::observed::Observed;
use crate::capability::limits::MAX_HANDLES;
use crate::capability::scope::Scope;
use crate::clock::Moment;
use crate::fleet::DatabaseLoad;
use crate::postgres::{Error, Pipeline, Reply, Statement};

const MAX_PIPELINE: usize = 64;

#[derive(Clone)]
pub struct Statements {
    database: Arc<dyn Database>,
    load: DatabaseLoad,
    scope: Scope,
    findings: Arc<Mutex<Findings>>,
}

/// What bears on the iteration's outcome.
#[derive(Default)]
pub struct Findings {
    pub left_open: bool,
    /// Why the database was away, unless a statement has succeeded since.
    pub outage: Option<String>,
}

pub struct Transaction(mpsc::Sender<Job>);

pub struct Job {
    pub statement: Statement,
    pub ends: Option<TransactionEnd>,
    pub reply: oneshot::Sender<Result<Reply, Error>>,
    pub observed: Option<Observed>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransactionEnd {
    Commit,
    Rollback,
}

enum Attempt {
    Answered(Result<Reply, Error>),
    DroppedByPlugin,
    CutByIterationEnd,
}

type Borrowed = Option<Box<dyn DatabaseConnection>>;

impl Statements {
    pub fn new(database: Arc<dyn Database>, load: DatabaseLoad) -> Self {
        Self { database, load, scope: Scope::default(), findings: Arc::default() }
    }

    pub fn start(&self, job: Job) {
        self.scope.spawn(self.clone().run_alone(job));
    }

    pub fn repeat(&self, job: Job, period: Duration) {
        self.scope.spawn(self.clone().run_repeatedly(job, period));
    }

    pub fn begin(&self) -> Transaction {
        let (sender, jobs) = mpsc::channel(MAX_HANDLES);
        self.scope.spawn(self.clone().run_transaction(jobs));
        Transaction(sender)
    }

    /// Cancels what still runs.
    pub async fn end(self, was_stopped: bool) -> Findings {
        self.scope.end().await;
        // It had no chance to release an advisory lock or reset a setting, on any connection that it has used.
        if was_stopped {
            self.database.retire_all();
        }
        std::mem::take(&mut self.findings.lock())
    }

    async fn run_alone(self, mut job: Job) {
        let mut connection = None;
        if let Attempt::Answered(reply) = self.attempt(&mut connection, Pipeline::default(), &mut job).await {
            if connection.as_ref().is_some_and(|connection| connection.in_transaction()) {
                self.findings.lock().left_open = true;
                let problem = "each statement may get another connection, so BEGIN cannot work; use a transaction";
                job.answer(Err(Error::Invalid(problem.into())));
            } else {
                job.answer(reply);
            }
        }
        self.finish(connection).await;
    }

    async fn run_repeatedly(self, mut job: Job, period: Duration) {
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let mut connection = None;
            let run = async {
                ticks.tick().await;
                let run = async {
                    connection
                        .insert(self.database.clone().connect_urgently().await?)
                        .run_in(Pipeline::default(), &job.statement)
                        .await
                };
                // One that hangs, as on a connection that was dropped in silence, must not hold up the next.
                let _the_next_may_work = tokio::time::timeout(period, run).await;
            };
            let is_over = tokio::select! {
                biased;
                () = self.scope.ending() => true,
                () = job.reply.closed() => true,
                () = run => false,
            };
            if is_over {
                return self.finish(connection).await;
            }
            let this = self.clone();
            self.scope.spawn(async move { this.finish(connection).await });
        }
    }

    async fn run_transaction(self, mut jobs: mpsc::Receiver<Job>) {
        let mut connection: Borrowed = None;
        // While its last statement has failed, the plugin knows not to count on the transaction.
        let mut failed = false;
        // Jobs that have left the channel, so that their statements can be sent ahead.
        let mut queued = VecDeque::new();
        let left_open = loop {
            let job = tokio::select! {
                biased;
                () = self.scope.ending() => None,
                Some(job) = async { queued.pop_front() } => Some(job),
                job = jobs.recv() => job,
            };
            let Some(mut job) = job else { break !failed && (connection.is_some() || !jobs.is_empty()) };
            queued.extend(std::iter::from_fn(|| jobs.try_recv().ok()).take(MAX_PIPELINE - queued.len()));
            let following: Vec<_> = queued.iter().map(|job| &job.statement).collect();
            let pipeline = Pipeline { begins: connection.is_none(), following: &following };
            let is_commit = job.ends == Some(TransactionEnd::Commit);
            let reply = match self.attempt(&mut connection, pipeline, &mut job).await {
                Attempt::Answered(Ok(reply)) if is_commit && reply.tag == "ROLLBACK" => Err(Error::Invalid(
                    "the transaction was rolled back, because one of its statements had failed".into(),
                )),
                Attempt::Answered(reply) => reply,
                Attempt::DroppedByPlugin => break is_commit,
                Attempt::CutByIterationEnd => break job.ends != Some(TransactionEnd::Rollback) && !failed,
            };
            failed = reply.is_err();
            job.answer(reply);
            if connection.as_ref().is_none_or(|connection| connection.is_busy() || !connection.in_transaction()) {
                break false;
            }
        };
        self.findings.lock().left_open |= left_open;
        drop((jobs, queued));
        self.finish(connection).await;
    }

    /// Runs a job's statement, first taking a connection if there is none yet.
    async fn attempt(&self, connection: &mut Borrowed, pipeline: Pipeline<'_>, job: &mut Job) -> Attempt {
        let run = async {
            let connection = match connection {
                Some(connection) => connection,
                None => connection.insert(self.database.clone().connect().await?),
            };
            let _timer = self.load.time_query();
            connection.run_in(pipeline, &job.statement).await
        };
        let attempt = tokio::select! {
            biased;
            () = self.scope.ending() => Attempt::CutByIterationEnd,
            () = job.reply.closed() => Attempt::DroppedByPlugin,
            reply = run => Attempt::Answered(reply),
        };
        if let (Attempt::Answered(reply), Some(observed)) = (&attempt, job.observed.take()) {
            observed.end(reply);
        }
        match &attempt {
            // Rolling back is how a plugin tidies up after an outage, and no sign that it is over.
            Attempt::Answered(Ok(reply)) if reply.tag != "ROLLBACK" => self.findings.lock().outage = None,
            Attempt::Answered(Err(error)) => self.note(error),
            _ if connection.is_none() => self.note_outage(self.database.silence(Moment::now())),
            _ => {}
        }
        attempt
    }

    async fn finish(&self, connection: Borrowed) {
        if let Some(connection) = connection
            && let Err(error) = connection.finish().await
        {
            self.note(&error);
        }
    }

    fn note(&self, error: &Error) {
        if matches!(error, Error::Server(error) if error.is_outage) {
            // New connections may reach a server that takes writes.
            self.database.retire_all();
        }
        self.note_outage(error.outage());
    }

    fn note_outage(&self, outage: Option<String>) {
        if outage.is_some() {
            self.findings.lock().outage = outage;
        }
    }
}

impl Transaction {
    /// One that can run nothing.
    pub fn detached() -> Self {
        Self(mpsc::channel(1).0)
    }

    /// A job for a transaction that has ended is dropped, which its `pending` reports.
    pub fn enqueue(&self, job: Job) -> Result<(), ResourceTableError> {
        match self.0.try_send(job) {
            Err(mpsc::error::TrySendError::Full(_)) => Err(ResourceTableError::Full),
            _ => Ok(()),
        }
    }
}

impl Job {
    fn answer(self, reply: Result<Reply, Error>) {
        drop(self.statement);
        let _plugin_moved_on = self.reply.send(reply);
    }
}
