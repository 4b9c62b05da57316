//! Consumes jobs in batches of its argument, and does nothing but log those whose payload is a string.

use wasm_iterate_sdk::jobs::Queue;
use wasm_iterate_sdk::{Context, Result, handler, log};

async fn run(context: Context) -> Result {
    let queue = Queue { batch: std::env::args().nth(1).unwrap_or_default().parse()?, ..Queue::default() };
    let consumed = queue.consume(context, async |job| {
        if job.payload.starts_with('"') {
            log::warn!("{}", job.payload);
        }
        Ok(())
    });
    consumed.await
}
handler!(run);
