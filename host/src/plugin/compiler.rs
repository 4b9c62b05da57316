//! Turns WebAssembly into native code. A small module can take minutes and gigabytes, and Cranelift cannot be stopped,
//! so the command does it in a child process.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::engine::EngineOptions;
use crate::binary::Binary;
use crate::config::{HostSettings, Size};
use crate::text::Exact;

/// The hidden subcommand that the child is started with.
pub const SUBCOMMAND: &str = "compile-for-host";

#[derive(Clone, Copy)]
pub enum Compiler {
    /// For the library, whose executable is not ours to start.
    InProcess,
    Child(CompileLimits),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CompileLimits {
    /// Zero is off.
    processor_time: Duration,
    memory_bytes: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CompileJob {
    pub options: EngineOptions,
    pub is_component: bool,
    /// Loops are running, and compiling must not take their processors.
    pub is_unhurried: bool,
}

impl Compiler {
    pub fn child(host: &HostSettings) -> Self {
        Self::Child(CompileLimits { processor_time: host.max_compile_time, memory_bytes: host.max_compile_memory.0 })
    }

    /// Dropping the future ends a child.
    pub async fn compile(self, binary: Arc<Binary>, job: CompileJob) -> anyhow::Result<Vec<u8>> {
        let Self::Child(limits) = self else {
            return tokio::task::spawn_blocking(move || compile(&binary.bytes, job)).await?;
        };
        // This is the running program, even if its file has been replaced by another release.
        let mut child = tokio::process::Command::new("/proc/self/exe")
            .arg0("wasm-iterate")
            .args([SUBCOMMAND, &serde_json::to_string(&(job, limits))?])
            .env_remove("RUST_BACKTRACE")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Ctrl-C is for the host to act on.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .context("cannot start the compiler's process")?;
        let mut input = child.stdin.take().context("the compiler's process has no input")?;
        let send = async move { input.write_all(&binary.bytes).await };
        let (_its_status_says_why, output) = tokio::join!(send, child.wait_with_output());
        let output = output?;
        let said = String::from_utf8_lossy(&output.stderr);
        let is_out_of_memory = said.contains("memory allocation") || said.to_lowercase().contains("out of memory");
        match output.status.signal().and_then(Signal::from_named_raw) {
            None if output.status.success() => Ok(output.stdout),
            Some(Signal::XCPU) => bail!(
                "compiling it took more processor time than max-compile-time ({}); build it in release mode, or raise \
                 that",
                Exact(limits.processor_time)
            ),
            _ if is_out_of_memory => bail!(
                "compiling it took more memory than max-compile-memory ({}) or the machine allows; build it in \
                 release mode, or raise that",
                Size(limits.memory_bytes)
            ),
            Some(Signal::KILL) => bail!("the compiler's process was killed, most likely for want of memory"),
            Some(_) => bail!("the compiler's process ended with {}: {}", output.status, said.trim()),
            None => bail!("{}", said.trim().trim_start_matches("error: ")),
        }
    }
}

/// The child's side: it compiles its standard input to its standard output.
pub fn serve(argument: &str) -> anyhow::Result<()> {
    let (job, limits): (CompileJob, CompileLimits) = serde_json::from_str(argument)?;
    let lower = |resource, wanted: u64| {
        let limit = getrlimit(resource);
        setrlimit(resource, Rlimit { current: Some(limit.current.map_or(wanted, |now| now.min(wanted))), ..limit })
    };
    lower(Resource::Core, 0)?;
    lower(Resource::Data, limits.memory_bytes)?;
    if !limits.processor_time.is_zero() {
        lower(Resource::Cpu, limits.processor_time.as_secs_f64().ceil() as u64)?;
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // If the machine or the container runs out of memory first, the kernel should choose this process.
    let _not_permitted = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let mut output = std::io::stdout().lock();
    output.write_all(&compile(&bytes, job)?)?;
    Ok(output.flush()?)
}

fn compile(bytes: &[u8], job: CompileJob) -> anyhow::Result<Vec<u8>> {
    let engine = job.options.engine()?;
    // A pool of its own, so that the threads end with the compilation, and can run at low priority.
    let threads = rayon::ThreadPoolBuilder::new().start_handler(move |_| yield_to_loops(job.is_unhurried)).build()?;
    let compiled = threads.install(|| {
        if job.is_component { engine.precompile_component(bytes) } else { engine.precompile_module(bytes) }
    });
    compiled.map_err(|error| {
        let cause = format!("{error:#}");
        anyhow!("{} ({cause})", advice(&cause.to_ascii_lowercase()))
    })
}

/// What to do about a validator's error.
fn advice(cause: &str) -> &'static str {
    let mentions = |words: &[&str]| words.iter().any(|word| cause.contains(word));
    if mentions(&["thread", "shared memor"]) {
        "it uses threads, which a plugin cannot have; build it for wasm32-wasip2 or wasm32-wasip1, without -pthread or atomics"
    } else if mentions(&["legacy_exceptions", "legacy exceptions", "exceptions proposal"]) {
        "it uses WebAssembly exceptions that this host lacks; build it with -fno-exceptions, or with panic = \"abort\""
    } else if mentions(&["not enabled", "must be enabled", "feature required", "requires the", "without the"]) {
        "it uses a WebAssembly feature that this host lacks; build it without the one named here"
    } else {
        "it is not valid WebAssembly, and may be truncated or still being copied; build or copy it again"
    }
}

/// Each thread has a priority of its own.
fn yield_to_loops(wanted: bool) {
    if wanted {
        let _not_permitted = rustix::process::nice(19);
    }
}
