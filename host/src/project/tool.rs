//! Runs the programs that a build is made of.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use anyhow::{Context, anyhow, ensure};
use tokio::process::Command;

use crate::digest::sha256;

pub struct Tool(pub Command);

impl Tool {
    /// All that it prints goes to standard error, which leaves standard output to the plugin's path.
    pub fn new(folder: &Path, program: impl AsRef<OsStr>, arguments: &[&str]) -> Self {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(folder).stdin(Stdio::null()).stdout(io::stderr()).kill_on_drop(true);
        Self(command)
    }

    /// `failure` says what it means if the tool fails, which has by then said why.
    pub async fn run(mut self, failure: &'static str) -> anyhow::Result<Output> {
        let output = self.output().await?;
        ensure!(output.status.success(), failure);
        Ok(output)
    }

    /// It has whichever streams were set to be piped.
    pub async fn output(&mut self) -> anyhow::Result<Output> {
        let program = self.0.as_std().get_program().display().to_string();
        let child = self.0.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!("the build needs {program}, which was not found; install it"),
            _ => anyhow!("cannot start {program}: {error}"),
        })?;
        Ok(child.wait_with_output().await?)
    }
}

/// Says on standard error what the build is doing.
pub fn announce(step: &str) {
    let _nobody_listens = writeln!(io::stderr(), "{step}");
}

/// Remembers what a folder was installed from. It lies in that folder, so that deleting that installs it again.
pub struct InstallStamp {
    path: PathBuf,
    digest: String,
}

impl InstallStamp {
    pub fn new(installed: &Path, inputs: &[&[u8]]) -> Self {
        Self { path: installed.join(".wasm-iterate-stamp"), digest: hex::encode(sha256(inputs)) }
    }

    pub fn is_current(&self) -> bool {
        fs::read_to_string(&self.path).is_ok_and(|found| found == self.digest)
    }

    pub fn write(&self) -> anyhow::Result<()> {
        write(&self.path, &self.digest)
    }
}

pub fn write(path: &Path, contents: &str) -> anyhow::Result<()> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, contents));
    written.with_context(|| format!("cannot write {}", path.display()))
}
