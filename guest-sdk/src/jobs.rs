//! Consumes the queue of `jobs.sql`, whose functions hold all its rules.
//!
//! ```
//! use wasm_iterate_sdk::jobs::{Job, Queue};
//! use wasm_iterate_sdk::{Context, Result};
//!
//! async fn run(context: Context) -> Result {
//!     Queue::default().consume(context, send_receipt).await
//! }
//!
//! async fn send_receipt(job: Job) -> Result<()> {
//!     println!("order {}", job.json::<serde_json::Value>()?["order"]);
//!     Ok(())
//! }
//! ```

use std::time::Duration;

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::postgres::{self, Row};
use crate::{Context, Failure, Next, Result, metrics};

/// One attempt at a job.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The same in every attempt, so it serves as a key against doing the work twice.
    pub id: i64,
    /// From 1.
    pub attempt: i32,
    /// JSON.
    pub payload: String,
}

impl Job {
    /// Reads the payload.
    pub fn json<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.payload)
    }
}

/// Which jobs to take, and how.
#[derive(Clone, Debug)]
pub struct Queue {
    /// The `queue` column of its jobs.
    pub name: String,
    /// How many jobs an iteration takes, and runs concurrently.
    pub batch: u16,
    /// How long after its worker has died a job comes back. The host renews it while the iteration lives.
    pub lease: Duration,
}

impl Default for Queue {
    fn default() -> Self {
        Self { name: "default".into(), batch: 1, lease: Duration::from_secs(15) }
    }
}

impl Queue {
    /// Gives one batch to `handler`. An error fails that job alone, and [`Failure::Fatal`] leaves it no more attempts.
    pub async fn consume(&self, context: Context, handler: impl AsyncFn(Job) -> Result<()>) -> Result {
        let lease_ms = i32::try_from(self.lease.as_millis()).ok().filter(|ms| *ms >= 100 && self.batch > 0);
        let lease_ms =
            lease_ms.ok_or(Failure::fatal("a queue needs a batch above 0, and a lease of 100 ms to 24 days"))?;
        let leased =
            postgres::query("select * from lease_jobs($1, $2, $3)", &[&self.name, &i32::from(self.batch), &lease_ms]);
        let rows = leased.await.map_err(with_advice)?;
        let Some(first) = rows.first() else { return Ok(Next::Wait) };
        let lease: i64 = first.get("job_lease")?;
        let jobs = rows.into_iter().map(|row| job(&row)).collect::<Result<Vec<_>, _>>()?;
        let ids: Vec<_> = jobs.iter().map(|job| job.id).collect();
        let _renewal = postgres::repeat("select renew_jobs($1, $2, $3)", &[&lease, &ids, &lease_ms], self.lease / 3);

        let outcomes = join_all(jobs.into_iter().map(async |job| {
            let outcome = handler(job).await;
            context.touch_watchdog();
            outcome
        }));
        let (mut succeeded, mut failures) = (Vec::new(), Vec::new());
        for (id, outcome) in ids.into_iter().zip(outcomes.await) {
            let Err(failure) = outcome else {
                succeeded.push(id);
                continue;
            };
            log::warn!(id; "a job failed: {failure}");
            let (why, is_fatal) = (failure.to_string().replace('\0', ""), matches!(failure, Failure::Fatal(_)));
            failures.push(json!({ "id": id, "why": why, "is_fatal": is_fatal }));
        }
        postgres::execute("call finish_jobs($1, $2, $3)", &[&lease, &succeeded, &json!(failures).to_string()]).await?;
        metrics::count("jobs", &[("outcome", "delivered")], succeeded.len() as u64);
        metrics::count("jobs", &[("outcome", "postponed")], failures.len() as u64);
        Ok(Next::Now)
    }
}

fn job(row: &Row) -> Result<Job, postgres::Error> {
    Ok(Job { id: row.get("job_id")?, attempt: row.get("job_attempt")?, payload: row.get("job_payload")? })
}

fn with_advice(error: postgres::Error) -> Failure {
    match error.sqlstate() {
        Some("42883") => Failure::retry(format!("{error}; run the queue's SQL file on this database")),
        _ => error.into(),
    }
}
