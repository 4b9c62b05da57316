//! One iteration's statements and transactions, each in a task that cleans up after itself.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, oneshot};
use wasmtime::component::ResourceTableError;

use super::{Answer, decode, wit};
use crate::capability::MAX_HANDLES;
use crate::capability::scope::Scope;
use crate::fleet::DatabaseLoad;
use crate::postgres::{Error, Pool, Pooled, Reply, Statement};

#[derive(Clone)]
pub struct Session {
    pool: Arc<Pool>,
    load: DatabaseLoad,
    scope: Scope,
    left_open: Arc<AtomicBool>,
}

pub struct Transaction(mpsc::Sender<Job>);

pub struct Job {
    pub statement: Statement,
    pub ending: Option<Ending>,
    pub reply: oneshot::Sender<Answer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Rollback,
}

/// Why a statement was given up before it finished.
enum Interrupted {
    ByPlugin,
    ByIterationEnd,
}

impl Session {
    pub fn new(pool: Arc<Pool>, load: DatabaseLoad) -> Self {
        Self { pool, load, scope: Scope::default(), left_open: Arc::default() }
    }

    pub fn start(&self, job: Job) {
        self.scope.spawn(self.clone().run_alone(job));
    }

    pub fn begin(&self) -> Transaction {
        let (sender, jobs) = mpsc::channel(MAX_HANDLES);
        self.scope.spawn(self.clone().run_transaction(jobs));
        Transaction(sender)
    }

    /// Cancels what still runs, and says whether a transaction was left open.
    pub async fn end(self, was_stopped: bool) -> bool {
        self.scope.end().await;
        // It had no chance to release an advisory lock or reset a setting, on any connection that it has used.
        if was_stopped {
            self.pool.retire_all();
        }
        self.left_open.load(Relaxed)
    }

    async fn run_alone(self, mut job: Job) {
        let mut connection = None;
        if let Ok(reply) = self.attempt(&mut connection, false, &mut job).await {
            let opened = connection.as_ref().is_some_and(|connection| connection.in_transaction());
            self.left_open.fetch_or(opened, Relaxed);
            job.answer(if opened {
                Err(Error::Invalid(
                    "each statement may get another connection, so BEGIN cannot work; use a transaction".into(),
                ))
            } else {
                reply
            });
        }
        finish(connection).await;
    }

    async fn run_transaction(self, mut jobs: mpsc::Receiver<Job>) {
        let mut connection: Option<Pooled> = None;
        // While its last statement has failed, the plugin knows not to count on the transaction.
        let mut failed = false;
        let left_open = loop {
            let job = tokio::select! {
                biased;
                () = self.scope.ending() => None,
                job = jobs.recv() => job,
            };
            let Some(mut job) = job else { break !failed && (connection.is_some() || !jobs.is_empty()) };
            let rolling_back = job.ending == Some(Ending::Rollback);
            let reply = match self.attempt(&mut connection, true, &mut job).await {
                Ok(Ok(reply)) if job.ending == Some(Ending::Commit) && reply.tag == "ROLLBACK" => Err(Error::Invalid(
                    "the transaction was rolled back, because one of its statements had failed".into(),
                )),
                Ok(reply) => reply,
                Err(Interrupted::ByPlugin) => break job.ending == Some(Ending::Commit),
                Err(Interrupted::ByIterationEnd) => break !rolling_back && !failed,
            };
            failed = reply.is_err();
            job.answer(reply);
            if connection.as_ref().is_none_or(|connection| connection.is_busy() || !connection.in_transaction()) {
                break false;
            }
        };
        self.left_open.fetch_or(left_open, Relaxed);
        drop(jobs);
        finish(connection).await;
    }

    /// Runs a job's statement, first taking a connection if there is none yet.
    async fn attempt(
        &self,
        connection: &mut Option<Pooled>,
        begin: bool,
        job: &mut Job,
    ) -> Result<Result<Reply, Error>, Interrupted> {
        let run = async {
            let is_first = connection.is_none();
            let connection = match connection {
                Some(connection) => connection,
                None => connection.insert(self.pool.get().await?),
            };
            let _timer = self.load.time_query();
            if begin && is_first {
                connection.run(&Statement::new("begin", [])).await?;
            }
            connection.run(&job.statement).await
        };
        tokio::select! {
            biased;
            () = self.scope.ending() => Err(Interrupted::ByIterationEnd),
            () = job.reply.closed() => Err(Interrupted::ByPlugin),
            reply = run => Ok(reply),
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
        let _plugin_moved_on = self.reply.send(reply.map(decode::rows).map_err(wit::Error::from));
    }
}

async fn finish(connection: Option<Pooled>) {
    if let Some(connection) = connection {
        connection.finish().await;
    }
}
