//! A consumer of jobs.

use std::time::Duration;

use wasm_iterate_sdk::Context;
use wasm_iterate_sdk::jobs::Queue;

use crate::{Step, obey};

/// The operand is the batch and the lease in milliseconds. A payload that is a string is a command.
pub async fn consume(context: Context, operand: &str) -> Step {
    let (batch, lease) = crate::split(operand);
    let queue = Queue { batch: batch.parse()?, lease: Duration::from_millis(lease.parse()?), ..Queue::default() };
    let consumed = queue.consume(context, async |job| {
        if job.payload.starts_with('"') {
            Box::pin(obey(context, &job.json::<String>()?)).await?;
        }
        Ok(())
    });
    consumed.await.map(Some)
}
