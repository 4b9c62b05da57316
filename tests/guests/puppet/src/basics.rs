//! Commands that need no grant.

use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use wasm_iterate_sdk::{Context, Failure, Next, log, metrics};

use crate::{CALLS, Step, say, split, unknown};

static STARTED: OnceLock<(SystemTime, Instant)> = OnceLock::new();
static BUSY: AtomicBool = AtomicBool::new(false);

pub fn obey(context: Context, verb: &str, operand: &str) -> Step {
    let millis = || operand.parse().map(Duration::from_millis);
    match verb {
        "now" => return Ok(Some(Next::Now)),
        "done" => return Ok(Some(Next::Done)),
        "after" => return Ok(Some(Next::After(millis()?))),
        "retry" => return Err(Failure::retry(operand)),
        "fatal" => return Err(Failure::fatal(operand)),
        "panic" => panic!("{operand}"),
        "retry-after" => context.retry_after(millis()?),
        "touch" => context.touch_watchdog(),
        "sleep" => sleep(millis()?),
        "spin" => spin_for_ever(),
        "work" => {
            let end = Instant::now() + millis()?;
            while Instant::now() < end {
                context.touch_watchdog();
            }
        }
        "until-stop" => {
            while !context.stop_requested() {
                sleep(Duration::from_millis(2));
            }
        }
        "recurse" => return say(recurse(0)),
        "allocate" => black_box(Vec::<u8>::with_capacity(operand.parse::<usize>()? << 20)).leak().fill(0),
        "unless-busy" if BUSY.swap(true, Relaxed) => return Ok(Some(Next::Wait)),
        "unless-busy" => {}
        "calls" => return say(CALLS.fetch_add(1, Relaxed) + 1),
        "context" => return say(format!("{} {} {}", context.iteration, context.lane, context.consecutive_failures)),
        "for" => {
            let since_1970 =
                context.scheduled_for().map(|time| time.duration_since(SystemTime::UNIX_EPOCH)).transpose()?;
            return say(format!("{operand} {}", since_1970.map_or("none".into(), |span| span.as_millis().to_string())));
        }
        "time-left" => return say(format!("{:?}", context.time_left().map(|left| left.as_secs()))),
        "clock" => return say(format!("{operand} {}", SystemTime::UNIX_EPOCH.elapsed()?.as_micros())),
        "set-up" => _ = black_box(STARTED.get_or_init(|| (SystemTime::now(), Instant::now()))),
        "env" => {
            return say(std::env::vars().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "));
        }
        "say" => return say(operand),
        "print" => std::io::Write::write_all(&mut std::io::stderr(), operand.as_bytes())?,
        "log" => log::warn!(level = "mine", size = 3; "{operand}"),
        "count" => metrics::count(split(operand).0, &[("kind", split(operand).1)], 2),
        "gauge" => metrics::gauge(operand, &[], 1.5),
        _ => return unknown(verb),
    }
    Ok(None)
}

#[inline(never)]
fn spin_for_ever() {
    while black_box(true) {}
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}
