//! Says why a guest stopped, in terms that its author can act on.

use wasmtime::Trap;
use wasmtime::component::ResourceTableError;
use wasmtime_wasi::I32Exit;

use super::engine::STACK_BYTES;
use super::frames::frames;
use crate::capability::{LimitExceeded, MAX_HANDLES, MAX_HOST_CALL_BYTES};
use crate::config::{LoopSettings, Size};
use crate::outcome::{Failure, Next, Outcome, Reason};

/// The outcome of a call that ended in `error`, after printing `stderr_tail` to standard error.
pub fn outcome(error: &wasmtime::Error, stderr_tail: &[String], settings: &LoopSettings) -> Outcome {
    let cause = error.root_cause().to_string();
    let (reason, message) = match (error.downcast_ref::<I32Exit>(), error.downcast_ref::<Trap>()) {
        (Some(I32Exit(0)), _) => return Ok(Next::Wait),
        (Some(I32Exit(status)), _) => {
            return Err(Failure::retry(format!("exited with status {status}{}", last_line(stderr_tail))));
        }
        (_, Some(Trap::OutOfFuel)) => {
            (Reason::Fuel, format!("stopped after using up its fuel ({} instructions)", settings.fuel))
        }
        (_, Some(Trap::StackOverflow)) => (
            Reason::Trap,
            format!(
                "stack overflow: calls went deeper than the host's fixed {}; look for endless recursion",
                Size(STACK_BYTES as u64)
            ),
        ),
        _ if error.is::<LimitExceeded>() => (Reason::Memory, cause),
        // Wasmtime's errors for these two caps have no public type.
        _ if matches!(error.downcast_ref(), Some(ResourceTableError::Full))
            || cause.contains("handle limit exceeded") =>
        {
            (
                Reason::Memory,
                format!(
                    "stopped on holding more than {MAX_HANDLES} handles, the host's fixed cap; drop the files, \
                     sockets, responses and queries that it has finished with"
                ),
            )
        }
        _ if cause.contains("too much data is being copied") => (
            Reason::Memory,
            format!(
                "stopped on passing more than {} to the host in one call, the host's fixed cap",
                Size(MAX_HOST_CALL_BYTES as u64)
            ),
        ),
        _ => (Reason::Trap, panic_text(stderr_tail).unwrap_or_else(|| format!("{cause}{}", last_line(stderr_tail)))),
    };
    Err(Failure { backtrace: error.downcast_ref().and_then(frames), ..Failure::new(reason, message) })
}

/// What Rust printed for a panic: where, then the message.
fn panic_text(stderr_tail: &[String]) -> Option<String> {
    let start = stderr_tail.iter().rposition(|line| line.contains("panicked at "))?;
    let lines: Vec<_> =
        stderr_tail[start..].iter().map(String::as_str).filter(|line| !line.starts_with("note: run with")).collect();
    let text = lines.join(" ");
    Some(text[text.find("panicked at ")?..].to_owned())
}

fn last_line(stderr_tail: &[String]) -> String {
    stderr_tail.last().map_or_default(|line| format!(", after printing: {line}"))
}
