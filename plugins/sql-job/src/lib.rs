//! A batched reaper, a backfill or a nightly call, with no code.
//!
//! It runs the statement in the variable `SQL`. An insert, update, delete or merge is run again at once for as long as
//! it affects rows, and any other statement once. `REPEAT=true` or `REPEAT=false` decides that instead.

mod statement;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wasm_iterate_sdk::{Context, Failure, Next, Result, handler, log, metrics, postgres};

/// Batches in a row that earn a warning. There is another at each tenfold.
const SUSPICIOUS_BATCHES: u64 = 1000;

async fn run(_: Context) -> Result {
    static BATCHES_IN_A_ROW: AtomicU64 = AtomicU64::new(0);
    let sql =
        std::env::var("SQL").map_err(|_| Failure::fatal("set SQL to a statement, as in --env SQL='delete from …'"))?;
    let repeats = match std::env::var("REPEAT").unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "" => statement::changes_rows(&sql),
        "true" | "yes" | "on" | "1" => true,
        "false" | "no" | "off" | "0" => false,
        _ => return Err(Failure::fatal("set REPEAT to true or false, or leave it out")),
    };
    let next = run_batch(&sql, repeats).await?;
    let batches = if next == Next::Now { BATCHES_IN_A_ROW.load(Relaxed) + 1 } else { 0 };
    BATCHES_IN_A_ROW.store(batches, Relaxed);
    if batches >= SUSPICIOUS_BATCHES && batches == 10u64.pow(batches.ilog10()) {
        log::warn!(
            "the statement has not run dry in {batches} batches; unless there is that much to do, make it skip the \
             rows that it has dealt with, or set REPEAT=false"
        );
    }
    Ok(next)
}
handler!(run);

async fn run_batch(sql: &str, repeats: bool) -> Result {
    let rows = match postgres::execute(sql, &[]).await {
        Err(denied @ postgres::Error::Denied) => return Err(Failure::fatal(denied)),
        rows => rows?,
    };
    metrics::count("sql_job_rows", &[], rows);
    if rows == 0 {
        return Ok(Next::Wait);
    }
    log::info!(rows; "ran a batch");
    Ok(if repeats { Next::Now } else { Next::Wait })
}

#[cfg(test)]
mod tests {
    use wasm_iterate_sdk::testing::TestHost;

    use super::*;

    #[test]
    fn hurries_only_while_there_are_rows() {
        let (mut host, mut batches) = (TestHost::new(), [2, 0].into_iter());
        host.on_query(move |_, _| Ok(vec![postgres::Row::new(&[]); batches.next().unwrap()]));
        assert_eq!([(); 2].map(|()| host.iterate(|_| run_batch("delete", true))), [Ok(Next::Now), Ok(Next::Wait)]);
    }
}
