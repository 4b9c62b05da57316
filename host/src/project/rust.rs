//! Builds a Rust project.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail};
use serde::Deserialize;

use super::tool::Tool;

const TARGET: &str = "wasm32-wasip2";

/// Of the messages that Cargo writes, those about what it built.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

pub async fn build(folder: &Path) -> anyhow::Result<PathBuf> {
    install_target(folder).await?;
    let arguments = ["build", "--release", "--target", TARGET, "--message-format=json-render-diagnostics"];
    let mut cargo = Tool::new(folder, "cargo", &arguments);
    cargo.0.stdout(Stdio::piped());
    let messages = cargo.run("cargo could not build the plugin").await?.stdout;
    let artifacts = messages.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice::<Artifact>);
    let own = artifacts.filter(|artifact| artifact.manifest_path.parent() == Some(folder));
    let plugins: Vec<_> =
        own.flat_map(|artifact| artifact.filenames).filter(|file| file.extension() == Some("wasm".as_ref())).collect();
    if plugins.len() > 1 {
        bail!("the package has several plugins; give each a package of its own");
    }
    plugins.into_iter().next().context("the package made no plugin; set crate-type = [\"cdylib\"] under [lib]")
}

async fn install_target(folder: &Path) -> anyhow::Result<()> {
    let mut rustc = Tool::new(folder, "rustc", &["--print", "target-libdir", "--target", TARGET]);
    rustc.0.stdout(Stdio::piped());
    let libraries = String::from_utf8(rustc.run("this Rust is too old for plugins; update it").await?.stdout)?;
    if !Path::new(libraries.trim_end()).exists() {
        Tool::new(folder, "rustup", &["target", "add", TARGET]).run("rustup could not add wasm32-wasip2").await?;
    }
    Ok(())
}
