//! Builds a JavaScript or TypeScript project, with the scripts of its `package.json`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;

use super::tool::{InstallStamp, Tool, announce};

pub async fn build(folder: &Path) -> anyhow::Result<PathBuf> {
    let plugin = plugin_name(folder)?;
    let stamp = || {
        let read = |name| fs::read(folder.join(name)).unwrap_or_default();
        let inputs = ["package.json", "package-lock.json", "sdk/package.json"].map(read);
        InstallStamp::new(&folder.join("node_modules"), &inputs.each_ref().map(Vec::as_slice))
    };
    let npm = |arguments: &[&str]| Tool::new(folder, "npm", arguments);
    if !stamp().is_current() {
        announce("installing tools and packages into node_modules");
        let install = ["install", "--include=dev", "--no-audit", "--no-fund", "--loglevel=error"];
        npm(&install).run("npm could not install the project's packages").await?;
        // The lock file may have changed.
        stamp().write()?;
    }
    npm(&["run", "--silent", "--if-present", "check"]).run("the types do not check, so nothing was built").await?;
    npm(&["run", "--silent", "build"]).run("the plugin could not be built").await?;
    Ok(folder.join(plugin))
}

fn plugin_name(folder: &Path) -> anyhow::Result<String> {
    let text = fs::read_to_string(folder.join("package.json")).context("cannot read package.json")?;
    let manifest: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).context("package.json")?;
    let script = manifest["scripts"]["build"].as_str().unwrap_or_default();
    let name = script.split_whitespace().rfind(|word| word.ends_with(".wasm")).map(str::to_owned);
    name.context("package.json needs a build script that names the plugin, such as \"node sdk/build.js job.wasm\"")
}
