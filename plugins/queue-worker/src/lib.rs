//! Delivers jobs from the table in `schema.sql` to a webhook, at least once each.
//!
//! | variable | default | meaning |
//! |---|---|---|
//! | `URL` | required | each payload is posted here, with the job's id as `Idempotency-Key` |
//! | `BATCH` | 10 | jobs that one iteration delivers concurrently, up to 100 |
//!
//! Row locks share the queue among any number of lanes and hosts, and free a batch as soon as its
//! iteration is killed. A job that fails is put off for twice as long each time, up to about an hour.

use std::env;
use std::time::Duration;

use futures_util::future::try_join_all;
use wasm_iterate_sdk::http::{Client, Request};
use wasm_iterate_sdk::postgres::{Row, Transaction};
use wasm_iterate_sdk::{Context, Failure, Next, Result, handler, log, metrics, timeout};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);
const CLAIM: &str =
    "select id, payload from jobs where run_at <= now() order by run_at limit $1 for update skip locked";
const POSTPONE: &str = "update jobs set attempts = attempts + 1, last_error = $2,
                        run_at = clock_timestamp() + interval '1 second' * 2 ^ least(attempts, 12) where id = $1";

async fn run(context: Context) -> Result {
    let url = env::var("URL")
        .map_err(|_| Failure::fatal("set URL to the webhook, and grant its origin with --allow-http"))?;
    let batch =
        env::var("BATCH").map_or(Some(10), |text| text.trim().parse().ok().filter(|batch| (1..=100).contains(batch)));
    let batch: i32 = batch.ok_or(Failure::fatal("BATCH must be a number from 1 to 100"))?;

    let transaction = Transaction::begin();
    let jobs = transaction.query(CLAIM, &[&batch]).await?;
    try_join_all(jobs.iter().map(|job| handle(context, &transaction, &url, job))).await?;
    transaction.commit().await?;
    Ok(if jobs.is_empty() { Next::Wait } else { Next::Now })
}
handler!(run);

async fn handle(context: Context, transaction: &Transaction, url: &str, job: &Row) -> Result<()> {
    let id: i64 = job.get("id")?;
    let delivery = timeout(DELIVERY_TIMEOUT, deliver(url, id, job.get("payload")?)).await;
    let outcome = match delivery.unwrap_or_else(|late| Err(late.into())) {
        Ok(()) => transaction.execute("delete from jobs where id = $1", &[&id]).await.map(|_| "delivered")?,
        Err(Failure::Retry(why) | Failure::Fatal(why)) => {
            log::warn!(id; "delivery failed: {why}");
            transaction.execute(POSTPONE, &[&id, &why]).await.map(|_| "postponed")?
        }
    };
    metrics::count("jobs", &[("outcome", outcome)], 1);
    context.touch_watchdog();
    Ok(())
}

async fn deliver(url: &str, id: i64, payload: String) -> Result<()> {
    let request = Request::post(url)
        .header("content-type", "application/json")
        .header("content-length", payload.len())
        .header("idempotency-key", id);
    match Client::new().send(request.body(payload)?).await?.status() {
        status if status.is_success() => Ok(()),
        status => Err(Failure::retry(format!("the webhook answered {status}"))),
    }
}
