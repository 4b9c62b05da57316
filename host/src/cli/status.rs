//! `wasm-iterate status`

use std::io::IsTerminal;
use std::time::Duration;

use reqwest::Method;
use serde_json::Value;

use super::FAILURE;
use super::client::{self, Client};
use crate::text::Escaped;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// The loop; without it, all of the host's loops
    #[arg(value_name = "LOOP")]
    name: Option<String>,
    /// Print what the API gives
    #[arg(long)]
    json: bool,
    /// Print again every second
    #[arg(long)]
    watch: bool,
    /// Print a link to the host's page, with the admin token in it
    #[arg(long, conflicts_with_all = ["json", "watch", "name"])]
    page: bool,
    #[command(flatten)]
    host: client::Args,
}

pub async fn execute(args: Args) -> anyhow::Result<u8> {
    let client = Client::new(&args.host)?;
    if args.page {
        return super::print(client.page_url() + "\n");
    }
    let clear = if args.watch && !args.json && std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    loop {
        let text = match client.loops(args.name.as_deref()).await {
            Ok(loops) if args.json => Value::from(loops).to_string() + "\n",
            Ok(loops) => {
                // An older host has no summary.
                let host = client.call(Method::GET, &["host"]).await.ok();
                table(&loops) + &conditions(&loops) + &host.as_ref().map_or_default(summary)
            }
            Err(error) => return Ok(super::fail(FAILURE, &error)),
        };
        if !super::print_if_read(format!("{clear}{text}"))? {
            return Ok(0);
        }
        if !args.watch {
            return Ok(0);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn table(loops: &[Value]) -> String {
    let row = |one: &Value| {
        let limit =
            one["throttle"].as_object().map_or("-".into(), |gate| format!("{}/{}", gate["limit"], gate["maximum"]));
        let lanes = format!("{}/{}", one["running"], one["lanes"]);
        [
            text(&one["name"]),
            text(&one["state"]),
            lanes,
            limit,
            text(&one["iterations"]),
            text(&one["failures"]),
            text(&one["detail"]),
        ]
    };
    let header = ["LOOP", "STATE", "LANES", "LIMIT", "ITERATIONS", "FAILURES", "NOW"].map(String::from);
    let rows: Vec<_> = [header].into_iter().chain(loops.iter().map(row)).collect();
    let widths: Vec<_> =
        (0..6).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).chain([0]).collect();
    let mut out = String::new();
    for row in &rows {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        out += &(cells.join("  ") + "\n");
    }
    let failures = loops.iter().filter(|one| one["last_failure"].is_object()).map(|one| {
        let [iteration, at, reason, message] =
            ["iteration", "at", "reason", "message"].map(|field| text(&one["last_failure"][field]));
        format!(
            "\n{} last failed in iteration {iteration}, at {at:.19}Z ({reason}):\n  {message}\n",
            text(&one["name"])
        )
    });
    out + &failures.collect::<String>()
}

fn conditions(loops: &[Value]) -> String {
    let lines = loops.iter().flat_map(|one| {
        one["conditions"].as_array().into_iter().flatten().map(|condition| {
            let since = condition["since"].as_str().map_or_default(|since| format!(" since {since:.19}Z"));
            format!("{}: {}{since}: {}\n", text(&one["name"]), text(&condition["kind"]), text(&condition["message"]))
        })
    });
    Some(lines.collect::<String>()).filter(|lines| !lines.is_empty()).map_or_default(|lines| format!("\n{lines}"))
}

fn summary(host: &Value) -> String {
    let rejected = host["rejected_reload"]["message"].as_str().map(|why| format!("  {}\n", Escaped(why)));
    format!("\n{}: {}\n{}", text(&host["name"]), text(&host["summary"]), rejected.unwrap_or_default())
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| Escaped(text).to_string())
}
