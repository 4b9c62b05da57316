//! `wasm-iterate trigger`

use std::io::Write;

use anyhow::Context;
use serde_json::Value;

use super::client::Client;
use super::{FAILURE, steer};
use crate::text::Escaped;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    steer: steer::Args,
    /// Show what it prints, and exit with 0 or 1 as it does
    #[arg(long, requires = "name")]
    wait: bool,
}

pub async fn execute(Args { steer, wait }: Args) -> anyhow::Result<u8> {
    let Some(name) = steer.name.as_ref().filter(|_| wait) else { return steer::execute("trigger", steer).await };
    let client = Client::new(&steer.host)?;
    Ok(follow(&client, name).await.context(name.clone()).map_or_else(|error| super::fail(FAILURE, &error), |()| 0))
}

async fn follow(client: &Client, name: &str) -> anyhow::Result<()> {
    let (mut response, mut unread) = (client.stream(&["loops", name, "trigger"], "wait=true").await?, Vec::new());
    loop {
        unread.extend(response.chunk().await.ok().flatten().context("the host went away before the end")?);
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let record: Value = serde_json::from_slice(unread.drain(..=end).as_slice())?;
            let text = |field: &str| Escaped(record[field].as_str().unwrap_or_default());
            match (record["result"].as_str(), record["event"].as_str()) {
                (Some("success"), _) => return Ok(()),
                (Some(result), _) => anyhow::bail!("it did not succeed ({result})"),
                (_, Some("output" | "log")) => drop(super::print(format!("{}\n", text("message")))?),
                (_, Some("iteration-failure")) => {
                    writeln!(std::io::stderr(), "failed ({}): {}", text("reason"), text("message"))?
                }
                (_, Some("denied" | "gave-up")) => writeln!(std::io::stderr(), "{}", text("message"))?,
                _ => {}
            }
        }
    }
}
