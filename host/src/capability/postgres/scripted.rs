//! Answers statements from a scenario, or else from the real server that it names.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postgres_types::Type;

use super::backend::{Database, DatabaseConnection};
use super::noted::question;
use crate::clock::Moment;
use crate::postgres::{
    Column, Error, Pipeline, Pooled, Reply, Rows, ServerError, Statement, first_word, without_literals,
};
use crate::scenario::{Cell, QueryAnswer, QueryFault, pattern, type_named};
use crate::script::{Answer, RealDatabase, Script};
use crate::text::Rounded;

/// Virtual time stands still while a real server works, but for no longer than this.
const REAL_SERVER_TIMEOUT: Duration = Duration::from_secs(10);
const CHANGING_WORDS: [&str; 7] = ["insert", "update", "delete", "merge", "call", "truncate", "notify"];

pub struct ScriptedDatabase(pub Arc<Script>);

struct ScriptedConnection {
    script: Arc<Script>,
    /// It renews a lease, which no recording has, and no scenario need answer.
    is_repeating: bool,
    real: Option<Pooled>,
    transaction: Option<OpenTransaction>,
    is_broken: bool,
}

#[derive(Default)]
struct OpenTransaction {
    has_failed: bool,
    /// What its commit will have done.
    effects: Vec<String>,
}

#[async_trait]
impl Database for ScriptedDatabase {
    async fn connect(self: Arc<Self>) -> Result<Box<dyn DatabaseConnection>, Error> {
        Ok(Box::new(ScriptedConnection::new(self.0.clone(), false)))
    }

    async fn connect_urgently(self: Arc<Self>) -> Result<Box<dyn DatabaseConnection>, Error> {
        Ok(Box::new(ScriptedConnection::new(self.0.clone(), true)))
    }

    fn retire_all(&self) {
        if let Some(RealDatabase { pool, runtime }) = &self.0.options.database {
            let _real_time = runtime.enter();
            pool.retire_all();
        }
    }

    fn silence(&self, _: Moment) -> Option<String> {
        None
    }
}

#[async_trait]
impl DatabaseConnection for ScriptedConnection {
    async fn run_in(&mut self, pipeline: Pipeline<'_>, statement: &Statement) -> Result<Reply, Error> {
        if pipeline.begins {
            self.run_one(&Statement::new("begin", [])).await?;
        }
        self.run_one(statement).await
    }

    fn is_busy(&self) -> bool {
        self.is_broken || self.real.as_ref().is_some_and(|real| real.is_busy())
    }

    fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    async fn finish(self: Box<Self>) -> Result<(), Error> {
        let Some((real, database)) = self.real.zip(self.script.options.database.as_ref()) else { return Ok(()) };
        on_real_time(database, real.finish()).await
    }
}

impl ScriptedConnection {
    fn new(script: Arc<Script>, is_repeating: bool) -> Self {
        Self { script, is_repeating, real: None, transaction: None, is_broken: false }
    }

    async fn run_one(&mut self, statement: &Statement) -> Result<Reply, Error> {
        let (script, sql) = (self.script.clone(), pattern::on_one_line(&statement.sql));
        let verb = first_word(&statement.sql).to_ascii_lowercase();
        if self.is_repeating {
            return self.run_on_server(statement).await.unwrap_or(Ok(Reply::default()));
        }
        // Any statement may call a function that writes.
        let is_effect = if self.transaction.is_some() { verb == "commit" } else { verb != "begin" };
        let exchange = self.exchange(statement, &sql, &verb);
        if is_effect { script.effect(&sql, exchange).await } else { exchange.await }
    }

    async fn exchange(&mut self, statement: &Statement, sql: &str, verb: &str) -> Result<Reply, Error> {
        let script = self.script.clone();
        let fits = |answer: &QueryAnswer| fits(answer, sql, statement);
        let has_server = script.options.database.is_some();
        let answer = if has_server { script.unused_answer(fits) } else { script.answer(fits) };
        script.note_query(question(statement).question());
        let mut outcome = match answer {
            Some(answer) => {
                script.trace(|| (question(statement).question(), describe(answer)));
                script.wait_for_answer(answer.after).await;
                let Some(outcome) = outcome_of(answer, statement) else {
                    return script.keep_silent(|| answer.question()).await;
                };
                outcome
            }
            None => match self.run_on_server(statement).await {
                Some(outcome) => outcome,
                None if matches!(verb, "begin" | "commit" | "rollback") => Ok(Reply::default()),
                None => script.stop_unanswered::<QueryAnswer, _>(question(statement).question()).await,
            },
        };

        let has_written = outcome.is_ok() && changes_rows(&statement.sql);
        let effect = answer
            .filter(|answer| has_written && !answer.idempotent && answer.count != Some(0))
            .map(|_| sql.to_owned());
        self.is_broken = matches!(outcome, Err(Error::Unavailable { .. } | Error::TooLarge(_)));
        match (&mut self.transaction, &mut outcome) {
            (None, Ok(_)) if matches!(verb, "begin" | "start") => self.transaction = Some(OpenTransaction::default()),
            (None, _) => effect.into_iter().for_each(|effect| script.count_effect(effect, None)),
            (Some(open), outcome) if verb == "commit" || sql.eq_ignore_ascii_case("rollback") => {
                match outcome {
                    Ok(reply) if open.has_failed || verb == "rollback" => reply.tag = "ROLLBACK".into(),
                    Ok(_) => open.effects.drain(..).for_each(|effect| script.count_effect(effect, None)),
                    Err(_) => {}
                }
                self.transaction = None;
            }
            (Some(open), outcome) => {
                // Only going back to a savepoint can succeed in a transaction that has failed.
                open.has_failed = matches!(outcome, Err(Error::Server(_))) || (open.has_failed && verb != "rollback");
                open.effects.extend(effect);
            }
        }
        outcome
    }

    async fn run_on_server(&mut self, statement: &Statement) -> Option<Result<Reply, Error>> {
        let (database, real) = (self.script.options.database.as_ref()?, &mut self.real);
        let run = async {
            match real {
                Some(real) => real.run(statement).await,
                None => real.insert(database.pool.get().await?).run(statement).await,
            }
        };
        Some(on_real_time(database, run).await)
    }
}

/// Gives a future the sockets and timers of the real runtime, while the virtual one's time stands still.
async fn on_real_time<T>(database: &RealDatabase, work: impl Future<Output = T>) -> T {
    // Tokio does not move a paused clock on while a blocking task runs.
    let (_until_done, done) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || done.recv_timeout(REAL_SERVER_TIMEOUT));
    let mut work = pin!(work);
    poll_fn(|cx| {
        let _real_time = database.runtime.enter();
        work.as_mut().poll(cx)
    })
    .await
}

fn fits(answer: &QueryAnswer, sql: &str, statement: &Statement) -> bool {
    let have_values = |wanted: &Vec<Cell>| {
        let values = statement.params.iter().map(|param| param.text.as_deref().map(str::as_bytes));
        wanted.len() == statement.params.len() && wanted.iter().zip(values).all(|(wanted, value)| wanted.matches(value))
    };
    answer.params.as_ref().is_none_or(have_values)
        && (answer.sql == statement.sql
            || pattern::matches(pattern::on_one_line(&answer.sql).as_bytes(), sql.as_bytes()))
}

fn changes_rows(sql: &str) -> bool {
    let sql = without_literals(sql).to_ascii_lowercase().replace("for update", "").replace("key update", "");
    sql.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| CHANGING_WORDS.contains(&word))
}

/// `None` if it never comes.
fn outcome_of(answer: &QueryAnswer, statement: &Statement) -> Option<Result<Reply, Error>> {
    let message = |default: &str| answer.message.clone().unwrap_or(default.into());
    let error = match (&answer.sqlstate, answer.fault) {
        (None, None) => return Some(Ok(reply_of(answer, statement.keep_rows))),
        (Some(code), fault) => Error::Server(Box::new(ServerError {
            code: code.clone(),
            message: message("the server refused the statement"),
            detail: answer.detail.clone(),
            hint: answer.hint.clone(),
            constraint: answer.constraint.clone(),
            is_outage: fault == Some(QueryFault::Unavailable),
        })),
        (None, Some(QueryFault::Silence)) => return None,
        (None, Some(QueryFault::Unavailable)) => {
            Error::Unavailable { why: message("Postgres cannot be reached"), is_outage: true }
        }
        (None, Some(QueryFault::Refused)) => {
            Error::Unavailable { why: message("Postgres refused the login"), is_outage: false }
        }
        (None, Some(QueryFault::TooLarge)) => {
            answer.message.clone().map_or_else(Error::result_too_large, Error::TooLarge)
        }
        (None, Some(QueryFault::Other)) => Error::Invalid(message("the statement cannot be run")),
    };
    Some(Err(error))
}

fn reply_of(answer: &QueryAnswer, keep_rows: bool) -> Reply {
    let column = |(index, name): (usize, &String)| {
        let spelled = || answer.rows.iter().filter_map(|row| row.get(index)).find(|cell| cell.text.is_some());
        let stated = answer.types.get(index).and_then(|name| type_named(name));
        Column {
            name: name.clone(),
            type_oid: stated.or_else(|| Some(spelled()?.type_oid)).unwrap_or(Type::TEXT.oid()),
        }
    };
    let mut rows = Rows::default();
    for row in answer.rows.iter().filter(|_| keep_rows) {
        row.iter().for_each(|cell| rows.push_cell(cell.text.as_deref()));
        rows.end_row();
    }
    Reply {
        columns: answer.columns.iter().enumerate().map(column).collect(),
        rows,
        count: answer.count.unwrap_or(answer.rows.len() as u64),
        ..Reply::default()
    }
}

fn describe(answer: &QueryAnswer) -> String {
    let after = Rounded(answer.after.0);
    let row = |row: &Vec<Cell>| format!(" ({})", row.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "));
    match outcome_of(answer, &Statement::new("", [])) {
        None => "no answer".into(),
        Some(Err(error)) => format!("an error after {after}: {error}"),
        Some(Ok(reply)) => {
            format!("{} rows after {after}{}", reply.count, answer.rows.iter().take(20).map(row).collect::<String>())
        }
    }
}
