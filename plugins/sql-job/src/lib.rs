//! A batched reaper or backfill with no code.
//!
//! It runs the statement in the variable `SQL`: again at once while that affects or returns rows,
//! and otherwise after the loop's wait.

use wasm_iterate_sdk::{Context, Failure, Next, Result, handler, log, metrics, postgres};

async fn run(_: Context) -> Result {
    let sql =
        std::env::var("SQL").map_err(|_| Failure::fatal("set SQL to a statement, as in --env SQL='delete from …'"))?;
    run_batch(&sql).await
}
handler!(run);

async fn run_batch(sql: &str) -> Result {
    let rows = match postgres::execute(sql, &[]).await {
        Err(denied @ postgres::Error::Denied) => return Err(Failure::fatal(denied)),
        rows => rows?,
    };
    metrics::count("sql_job_rows", &[], rows);
    if rows == 0 {
        return Ok(Next::Wait);
    }
    log::info!(rows; "ran a batch");
    Ok(Next::Now)
}

#[cfg(test)]
mod tests {
    use wasm_iterate_sdk::testing::TestHost;

    use super::*;

    #[test]
    fn hurries_only_while_there_are_rows() {
        let (mut host, mut batches) = (TestHost::new(), [2, 0].into_iter());
        host.on_query(move |_, _| Ok(vec![postgres::Row::new(&[]); batches.next().unwrap()]));
        assert_eq!([(); 2].map(|()| host.iterate(|_| run_batch("delete"))), [Ok(Next::Now), Ok(Next::Wait)]);
    }
}
