//! A handler that does, or does wrong, what its arguments say.
//!
//! Each argument is a command: a verb, then perhaps a space and an operand, in which `{i}` stands for
//! the iteration. `@3 panic` is obeyed in iteration 3 only, `%2 panic` in every second,
//! `*5 touch` five times, and `try get k`
//! prints an error instead of failing with it.

mod basics;
mod database;
mod mixed;
mod network;
mod queue;
mod storage;
mod values;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use wasm_iterate_sdk::{Context, Failure, Next, Result, handler};

/// What a command came to: `None` goes on to the next.
type Step = Result<Option<Next>>;

static CALLS: AtomicU64 = AtomicU64::new(0);

async fn run(context: Context) -> Result {
    for command in std::env::args().skip(1) {
        if let Some(next) = obey(context, &command.replace("{i}", &context.iteration.to_string())).await? {
            return Ok(next);
        }
    }
    Ok(Next::Wait)
}
handler!(run);

async fn obey(context: Context, command: &str) -> Step {
    let (verb, operand) = split(command);
    let inner = || Box::pin(obey(context, operand));
    match verb.split_at_checked(1).unwrap_or_default() {
        ("@", only) if only.parse() == Ok(context.iteration) => inner().await,
        ("%", every) if context.iteration.is_multiple_of(every.parse()?) => inner().await,
        ("@" | "%", _) => Ok(None),
        ("*", times) => {
            for _ in 0..times.parse::<u64>()? {
                inner().await?;
            }
            Ok(None)
        }
        _ if verb == "try" => inner().await.or_else(|failure| say(format!("error: {failure}"))),
        _ if verb == "third-call" && CALLS.fetch_add(1, Relaxed) == 2 => inner().await,
        _ if verb == "third-call" => Ok(None),
        _ if verb == "race" => mixed::race(context, operand).await,
        _ if verb == "charge" => mixed::charge(operand).await,
        _ if verb == "log-in" => mixed::log_in(operand).await,
        _ => match verb.split_once('.') {
            Some(("state", verb)) => storage::state(verb, operand),
            Some(("file", verb)) => storage::file(verb, operand),
            Some(("http", verb)) => network::http(verb, operand).await,
            Some(("jobs", "consume")) => queue::consume(context, operand).await,
            Some(("tcp", "async")) => network::async_ping(operand).await,
            Some(("tcp", verb)) => network::tcp(verb, operand),
            Some(("sql", verb)) => database::obey(verb, operand).await,
            _ => basics::obey(context, verb, operand),
        },
    }
}

fn split(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

fn say(text: impl std::fmt::Display) -> Step {
    println!("{text}");
    Ok(None)
}

fn unknown(verb: &str) -> Step {
    Err(Failure::fatal(format!("the puppet has no command {verb}")))
}
