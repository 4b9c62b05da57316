//! Commands on Postgres.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use wasm_iterate_sdk::postgres::{self, FromValue, Numeric, Row, ToValue, Transaction, Value};
use wasm_iterate_sdk::{Result, timeout};

use crate::{Step, say, unknown};

/// Where a verb takes several statements, semicolons part them.
pub async fn obey(verb: &str, sql: &str) -> Step {
    match verb {
        "query" => say(show(&postgres::query(sql, &[]).await?)?),
        "quiet" => Ok(postgres::query(sql, &[]).await.map(|_| None)?),
        "unwrap" => Ok(postgres::query(sql, &[]).await.map(|_| None).expect("the query works")),
        "hoard" => {
            let results: Vec<_> = (0..200).map(|_| postgres::query(sql, &[])).collect();
            // Connections are lent in order, so by the end of this nearly all have finished.
            postgres::execute("select pg_sleep(1)", &[]).await?;
            let mut errors = Vec::new();
            for result in results {
                errors.extend(result.await.err());
            }
            say(errors.first().map_or_default(ToString::to_string))
        }
        "execute" => say(postgres::execute(sql, &[]).await?),
        "impatient" => say(timeout(Duration::from_millis(300), postgres::execute(sql, &[])).await??),
        "hasty" => say(timeout(Duration::from_millis(1), postgres::execute(sql, &[])).await??),
        "together" => say(try_join_all(sql.split(';').map(|sql| postgres::execute(sql, &[]))).await?.len()),
        "types" => round_trips().await.and_then(|()| say("all types round-trip")),
        "random" => crate::values::round_trip_random(sql.parse()?).await.and_then(|()| say("all values round-trip")),
        "hold" => {
            let transaction = Transaction::begin();
            transaction.execute(sql, &[]).await?;
            println!("holding");
            std::thread::sleep(Duration::from_hours(1));
            Ok(None)
        }
        "commit-together" | "show-together" => {
            let transaction = Transaction::begin();
            let started: Vec<_> = sql.split(';').map(|sql| transaction.query(sql, &[])).collect();
            for statement in started {
                match statement.await {
                    Ok(rows) if verb == "show-together" => println!("{}", show(&rows)?),
                    Ok(_) => {}
                    Err(error) => println!("{}", error.sqlstate().map_or(error.to_string(), Into::into)),
                }
            }
            Ok(transaction.commit().await.map(|()| None)?)
        }
        "commit" | "rollback" | "drop" | "forget" => {
            let transaction = Transaction::begin();
            for sql in sql.split(';') {
                if let Err(error) = transaction.execute(sql, &[]).await {
                    println!("{}", error.sqlstate().unwrap_or("no SQLSTATE"));
                }
            }
            match verb {
                "commit" => transaction.commit().await?,
                "rollback" => transaction.rollback().await?,
                "forget" => _ = Box::leak(Box::new(transaction)),
                _ => drop(transaction),
            }
            Ok(None)
        }
        _ => unknown(verb),
    }
}

fn show(rows: &[Row]) -> Result<String> {
    let cells = rows.iter().flat_map(|row| (0..row.columns().len()).map(|column| row.get::<Value>(column)));
    let text = cells.map(|cell| Ok(format!("{:?}", cell?))).collect::<Result<Vec<_>>>()?.join(" ");
    Ok(text.replace("Value::", "").replace("Scalar::", ""))
}

async fn round_trips() -> Result<()> {
    let moment = SystemTime::UNIX_EPOCH + Duration::from_micros(1_800_000_000_123_456);
    round_trip("bool", true).await?;
    round_trip("int2", i16::MIN).await?;
    round_trip("int4", i32::MAX).await?;
    round_trip("int8", i64::MIN).await?;
    round_trip("float4", 0.1f32).await?;
    round_trip("float8", 1e-300).await?;
    round_trip("float8", f64::NEG_INFINITY).await?;
    round_trip("numeric", Numeric("-12345678901234567890.000000000100".into())).await?;
    round_trip("text", "'); drop table x; -- \\ \"NULL\", {é}".to_owned()).await?;
    round_trip("bytea", vec![0u8, 92, 255]).await?;
    round_trip("uuid", "67e55044-10b1-426f-9247-bb680e5fe0c8".to_owned()).await?;
    round_trip("timestamptz", moment).await?;
    round_trip("json", serde_json::json!({ "a": [1, null] })).await?;
    round_trip("jsonb", serde_json::json!(["\"", 2.5])).await?;
    round_trip("interval", "1 day 02:00:00".to_owned()).await
}

/// Sends a value alone, as NULL and in an array, and expects each back unchanged.
async fn round_trip<T: ToValue + FromValue + PartialEq + Clone + Debug>(name: &str, value: T) -> Result<()> {
    let array = vec![Some(value.clone()), None];
    let rows =
        postgres::query(&format!("select $1::{name}, $2::{name}, $3::{name}[]"), &[&value, &None::<T>, &array]).await?;
    let row = rows.first().ok_or("no row")?;
    assert_eq!((row.get(0)?, row.get(1)?, row.get(2)?), (value, None::<T>, array), "{name}");
    Ok(())
}
