//! The command line: one file for each subcommand.

mod build;
mod check;
mod client;
mod dev;
mod export;
mod flags;
mod import;
mod new;
mod push;
mod replay;
mod run;
mod runs;
mod state;
mod status;
mod steer;
mod target;
mod test;
mod trigger;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::plugin::compiler;
use crate::text::Escaped;

/// A command that was understood, and did not succeed.
const FAILURE: u8 = 1;
/// Bad usage, configuration or plugin.
const NOTHING_RAN: u8 = 2;
const CUT_OFF: u8 = 3;
/// Nothing ran, and trying again may help.
const UNREACHABLE: u8 = 4;

/// Runs service loops that must never get stuck. Their handlers are WebAssembly plugins.
#[derive(Parser)]
#[command(name = "wasm-iterate", version, max_term_width = 110)]
enum Command {
    /// Run one plugin, or the loops of a TOML file
    Run(run::Args),
    /// Validate a plugin or a TOML file without running it, and show what it needs and is granted
    Check(check::Args),
    /// Make a new plugin project
    New(new::Args),
    /// Build a project that `new` made, installing its tools, and print the plugin's path
    Build(build::Args),
    /// Build and run a project, and again at each save. It takes the flags of `run`
    Dev(dev::Args),
    /// Run a plugin through scenarios, on virtual time
    Test(test::Args),
    /// Run a recorded iteration again, with no grant and no network
    Replay(replay::Args),
    /// Publish a plugin to an OCI registry
    Push(push::Args),
    /// Show what a running host's loops are doing
    Status(status::Args),
    /// Show past runs and failures, newest first. It needs no running host
    Runs(runs::Args),
    /// Start no more iterations of a loop, or of all loops
    Pause(steer::Args),
    /// End a pause, or restart a loop that gave up
    Resume(steer::Args),
    /// Run an iteration now, or with a schedule a whole run
    Trigger(trigger::Args),
    /// Tell a loop that there may be new work, which ends its wait
    Wake(steer::Args),
    /// Load changed plugins and settings
    Reload(steer::Args),
    /// Read and change loops' durable state
    State(state::Args),
    /// Print the JSON Schema of the TOML file, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(name = compiler::SUBCOMMAND, hide = true)]
    Compile { job: String },
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let command = Command::parse();
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let outcome = runtime.block_on(command.execute());
            // A blocking thread may be compiling, or stuck in a file or DNS call.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(status) => status.into(),
        Err(error) => fail(status_of_refusal(&error), &error).into(),
    }
}

fn status_of_refusal(error: &anyhow::Error) -> u8 {
    if error.is::<crate::error::Unreachable>() { UNREACHABLE } else { NOTHING_RAN }
}

impl Command {
    async fn execute(self) -> anyhow::Result<u8> {
        match self {
            Self::Run(args) => run::execute(args).await,
            Self::Check(args) => check::execute(&args).await,
            Self::Build(args) => build::execute(args).await,
            Self::Dev(args) => dev::execute(args).await,
            Self::Test(args) => test::execute(args).await,
            Self::Replay(args) => replay::execute(args).await,
            Self::New(args) => new::execute(&args),
            Self::Push(args) => push::execute(args).await,
            Self::Status(args) => status::execute(args).await,
            Self::Runs(args) => runs::execute(args).await,
            Self::Pause(args) => steer::execute("pause", args).await,
            Self::Resume(args) => steer::execute("resume", args).await,
            Self::Trigger(args) => trigger::execute(args).await,
            Self::Wake(args) => steer::execute("wake", args).await,
            Self::Reload(args) => steer::execute("reload", args).await,
            Self::State(args) => state::execute(args).await,
            Self::Compile { job } => compiler::serve(&job).map(|()| 0),
            Self::Schema => print(format!("{:#}\n", crate::config::reference::schema())),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "wasm-iterate", &mut script);
                print(script)
            }
        }
    }
}

/// Writes a command's result. If the reader has gone, the command still does all its work, and has its own status.
fn print(text: impl AsRef<[u8]>) -> anyhow::Result<u8> {
    print_if_read(text).map(|_| 0)
}

/// Says whether the reader is still there.
fn print_if_read(text: impl AsRef<[u8]>) -> anyhow::Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// Reports an error, one problem a line, and passes `status` on.
fn fail(status: u8, error: &anyhow::Error) -> u8 {
    for line in format!("{error:#}").lines() {
        let _nobody_listens = writeln!(io::stderr(), "error: {}", Escaped(line));
    }
    status
}
