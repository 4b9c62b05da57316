//! `wasm-iterate pause`, `resume`, `wake` and `reload`

use anyhow::Context;
use reqwest::Method;
use serde_json::Value;

use super::FAILURE;
use super::client::{self, Client};
use crate::text::Escaped;

#[derive(clap::Args)]
#[group(id = "steer")]
pub struct Args {
    /// The loop; without it, all of the host's loops
    #[arg(value_name = "LOOP")]
    pub name: Option<String>,
    #[command(flatten)]
    pub host: client::Args,
}

pub async fn execute(command: &str, args: Args) -> anyhow::Result<u8> {
    let (clients, mut status) = (Client::all(&args.host)?, 0);
    for client in &clients {
        if clients.len() > 1 {
            super::print(format!("the host at {}\n", client.address()))?;
        }
        status = status.max(steer(client, command, args.name.clone()).await?);
    }
    Ok(status)
}

async fn steer(client: &Client, command: &str, name: Option<String>) -> anyhow::Result<u8> {
    let send =
        async |subject: &str, path: &[&str]| match client.call(Method::POST, path).await.context(subject.to_owned()) {
            Ok(reply) => {
                let line = |subject| {
                    format!("{}: {}\n", Escaped(subject), Escaped(reply["message"].as_str().unwrap_or_default()))
                };
                let of_loops =
                    reply["loops"].as_array().map(|names| names.iter().filter_map(Value::as_str).map(line).collect());
                super::print(of_loops.unwrap_or_else(|| line(subject)))
            }
            Err(error) => Ok(super::fail(FAILURE, &error)),
        };
    let names = match name {
        Some(name) => vec![name],
        None if matches!(command, "pause" | "resume" | "reload") => return send(command, &[command]).await,
        None => match client.loops(None).await {
            Ok(loops) => loops.iter().filter_map(|one| Some(one["name"].as_str()?.to_owned())).collect(),
            Err(error) => return Ok(super::fail(FAILURE, &error)),
        },
    };
    let mut status = 0;
    for name in names {
        status = status.max(send(&name, &["loops", &name, command]).await?);
    }
    Ok(status)
}
