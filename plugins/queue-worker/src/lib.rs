//! Delivers jobs from the table in `schema.sql` to a webhook, at least once each.
//!
//! | variable | default | meaning |
//! |---|---|---|
//! | `URL` | required | each payload is posted here, with the job's id as `Idempotency-Key` |
//! | `BATCH` | 10 | jobs that one iteration delivers concurrently, up to 100 |
//! | `QUEUE` | `default` | the `queue` column of its jobs |
//! | `LEASE` | 15 | seconds after which the jobs of a dead worker come back |
//!
//! Give its loop `wake-on = ["postgres:jobs"]`, and a job starts as soon as it is inserted.

use std::env;
use std::ops::RangeInclusive;
use std::time::Duration;

use wasm_iterate_sdk::http::{Client, Request};
use wasm_iterate_sdk::jobs::{Job, Queue};
use wasm_iterate_sdk::{Context, Failure, Result, handler, timeout};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(30);

async fn run(context: Context) -> Result {
    let url = env::var("URL")
        .map_err(|_| Failure::fatal("set URL to the webhook, and grant its origin with --allow-http"))?;
    let defaults = Queue::default();
    let queue = Queue {
        name: env::var("QUEUE").map_or(defaults.name, |name| name.trim().to_owned()),
        batch: number("BATCH", 1..=100)?.unwrap_or(10),
        lease: number("LEASE", 1..=3600)?.map_or(defaults.lease, |seconds| Duration::from_secs(seconds.into())),
    };
    queue.consume(context, async |job| timeout(DELIVERY_TIMEOUT, deliver(&url, job)).await?).await
}
handler!(run);

fn number(name: &str, range: RangeInclusive<u16>) -> Result<Option<u16>> {
    let Ok(text) = env::var(name) else { return Ok(None) };
    let refusal = || Failure::fatal(format!("{name} must be a number from {} to {}", range.start(), range.end()));
    text.trim().parse().ok().filter(|number| range.contains(number)).map(Some).ok_or_else(refusal)
}

async fn deliver(url: &str, Job { id, payload, .. }: Job) -> Result<()> {
    let request = Request::post(url)
        .header("content-type", "application/json")
        .header("content-length", payload.len())
        .header("idempotency-key", id);
    match Client::new().send(request.body(payload)?).await?.status() {
        status if status.is_success() => Ok(()),
        status => Err(Failure::retry(format!("the webhook answered {status}"))),
    }
}
