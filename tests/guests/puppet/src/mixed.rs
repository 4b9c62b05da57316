//! Commands whose course depends on everything that a handler can take in.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use wasm_iterate_sdk::http::{Client, Request};
use wasm_iterate_sdk::{Context, Failure, Result, postgres, sleep, state, timeout};

use crate::{Step, split};

/// Races requests, queries and timers, prints them as they end, and then fails in one of several ways.
pub async fn race(context: Context, url: &str) -> Step {
    let (mut dice, start) = (fastrand::Rng::with_seed(context.iteration), Instant::now());
    let racers = (0..dice.u32(2..8)).map(|number| async move {
        let patience = Duration::from_micros(u64::from(random()) * 20);
        let outcome = timeout(patience, one_call(context.iteration, number, url)).await;
        format!("{number} {outcome:?} at {:?}", start.elapsed())
    });
    let (mut racers, mut all) = (racers.collect::<FuturesUnordered<_>>(), DefaultHasher::new());
    while let Some(line) = racers.next().await {
        println!("{line}");
        line.hash(&mut all);
        state::set(&format!("key{}", random() % 8), &line)?;
        if dice.u8(..4) == 0 {
            state::checkpoint()?;
        }
    }
    println!("{:?} {:?} {}", SystemTime::now(), state::keys("key", None, 5)?, context.consecutive_failures);
    match dice.u8(..3) {
        0 => panic!("{:x}", all.finish()),
        _ => Err(Failure::retry(format!("{:x} {:?}", all.finish(), context.time_left()))),
    }
}

async fn one_call(iteration: u64, number: u32, url: &str) -> Result<String> {
    Ok(match fastrand::Rng::with_seed(iteration << 8 | u64::from(number)).u8(..6) {
        0 | 1 => {
            post(&format!("{url}/{number}"), &"x".repeat(usize::from(random()) * 100), None).await?.len().to_string()
        }
        2 => post(&format!("{url}/silent"), "", None).await?,
        3 => {
            let rows =
                postgres::query("select random()::text, pg_sleep($1::int / 1e5)", &[&i32::from(random())]).await?;
            rows[0].get::<String>(0)?
        }
        4 => format!("{:?}", state::get(&format!("key{}", random() % 8))?.map(|value| value.len())),
        _ => {
            sleep(Duration::from_micros(u64::from(random()) * 10)).await;
            "slept".into()
        }
    })
}

/// Charges once, and remembers that it has. After the URL comes its idempotency key: `none`, `random` or any text.
pub async fn charge(operand: &str) -> Step {
    let (url, key) = split(operand);
    if state::get("charged")?.is_none() {
        let key = if key == "random" { format!("{}-{}", random(), random()) } else { key.to_owned() };
        post(url, "10 EUR", Some(&*key).filter(|key| *key != "none")).await?;
        state::set("charged", "yes")?;
    }
    Ok(None)
}

/// Logs in as a client of OAuth does, and prints what it is told.
pub async fn log_in(url: &str) -> Step {
    let secret = std::env::var("CLIENT")?;
    let encoded: String = secret
        .bytes()
        .map(|byte| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") })
        .collect();
    let token =
        post(&format!("{url}/token?client={encoded}"), &serde_json::json!({ "client": secret }).to_string(), None)
            .await?;
    post(&format!("{url}/?api_key=short"), "", None).await?;
    state::set("token", &token)?;
    let request =
        Request::get(format!("{url}/head")).header("x-api-key", &token).header("cookie", "id=a-long-session; l=en");
    println!("{:?}", Client::new().send(request.body(())?).await?.body_mut().str_contents().await?);
    Err(Failure::retry(format!("{secret} was refused")))
}

async fn post(url: &str, body: &str, key: Option<&str>) -> Result<String> {
    let request = key.into_iter().fold(Request::post(url), |request, key| request.header("idempotency-key", key));
    let mut response = Client::new().send(request.body(body.to_owned())?).await?;
    match response.status() {
        status if status.is_success() => Ok(response.body_mut().str_contents().await?.to_owned()),
        status => Err(Failure::retry(format!("it answered {status}"))),
    }
}

fn random() -> u8 {
    let mut byte = [0];
    wstd::rand::get_random_bytes(&mut byte);
    byte[0]
}
