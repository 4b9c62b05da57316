//! Builds a Python project. Its tools go into `.venv`, and the packages of its plugin into `build/packages`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail};

use super::tool::{InstallStamp, Tool, announce, write};

const PACKAGES: &str = "build/packages";
const DRAFT: &str = "build/plugin.wasm";
const MAX_NESTING: u8 = 4;
const PIP_INSTALL: [&str; 5] = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"];
/// Shows the SDK and the packages to all that runs in `.venv`, such as mypy and editors. The paths are relative to it.
const PATH_FILE: &str = "../../../../sdk\n../../../../build/packages\n";

pub async fn build(folder: &Path) -> anyhow::Result<PathBuf> {
    install_tools(folder).await?;
    install_packages(folder).await?;
    // The SDK finds these folders by their order. A project without it exports the WIT's interface by itself.
    let (wit, module) = if folder.join("sdk/wasm_iterate").is_dir() {
        let mypy = python(folder, &["-m", "mypy", "--no-error-summary", "app.py"]);
        mypy.run("the types do not check, so nothing was built").await?;
        (["-d", "sdk/wit"], "wasm_iterate._runtime.entry -p . -p sdk")
    } else {
        (["-d", "wit"], "app -p .")
    };
    let mut componentize = Tool::new(folder, folder.join(".venv/bin/componentize-py"), &wit);
    componentize.0.args(["--quiet", "-w", "handler", "componentize"]).args(module.split(' '));
    componentize.0.args(["-p", PACKAGES, "-o", DRAFT]).env("VIRTUAL_ENV", folder.join(".venv"));
    componentize.0.env_remove("RUST_BACKTRACE").stderr(Stdio::piped());
    let output = componentize.output().await?;
    if !output.status.success() {
        announce(guests_words(&String::from_utf8_lossy(&output.stderr)));
        bail!("the plugin could not be built");
    }
    let mut name = folder.file_name().unwrap_or("plugin".as_ref()).to_owned();
    name.push(".wasm");
    // A host that watches the file never sees half of it.
    fs::rename(folder.join(DRAFT), folder.join(&name)).with_context(|| format!("cannot write {}", name.display()))?;
    Ok(folder.join(name))
}

fn python(folder: &Path, arguments: &[&str]) -> Tool {
    Tool::new(folder, folder.join(".venv/bin/python"), arguments)
}

async fn install_tools(folder: &Path) -> anyhow::Result<()> {
    let pinned = fs::read_to_string(folder.join("sdk/tools.txt"));
    let pinned = pinned.as_deref().unwrap_or(include_str!("../../templates/sdk-python/tools.txt"));
    // An environment holds its own path, so one that was moved is installed again.
    let stamp = InstallStamp::new(&folder.join(".venv"), &[pinned.as_bytes(), folder.as_os_str().as_encoded_bytes()]);
    if stamp.is_current() {
        return Ok(());
    }
    announce("installing tools into .venv");
    if !folder.join(".venv/bin/python").exists() || !folder.join(".venv/bin/pip").exists() {
        let check = "import sys; sys.exit(sys.version_info < (3, 11))";
        Tool::new(folder, "python3", &["-c", check]).run("the build needs Python 3.11 or later as python3").await?;
        Tool::new(folder, "python3", &["-m", "venv", ".venv"]).run("Python could not make .venv").await?;
    }
    let mut pip = python(folder, &PIP_INSTALL);
    pip.0.arg("--force-reinstall").args(pinned.lines().filter(|line| !line.is_empty() && !line.starts_with('#')));
    pip.run("pip could not install the tools").await?;
    for version in fs::read_dir(folder.join(".venv/lib"))? {
        write(&version?.path().join("site-packages/wasm-iterate.pth"), PATH_FILE)?;
    }
    stamp.write()
}

async fn install_packages(folder: &Path) -> anyhow::Result<()> {
    let lists = ["sdk/requirements.txt", "requirements.txt"];
    let lists: Vec<_> = lists.into_iter().filter(|name| folder.join(name).exists()).collect();
    let contents: Vec<_> = lists.iter().flat_map(|name| with_included(&folder.join(name), MAX_NESTING)).collect();
    let stamp = InstallStamp::new(&folder.join(PACKAGES), &[&contents]);
    if stamp.is_current() {
        return Ok(());
    }
    // pip would leave what is no longer asked for.
    let _not_there_yet = fs::remove_dir_all(folder.join(PACKAGES));
    if !lists.is_empty() {
        announce("installing the packages of requirements.txt");
        let mut pip = python(folder, &PIP_INSTALL);
        pip.0.args(["--no-compile", "--no-warn-conflicts", "--target", PACKAGES]);
        pip.0.args(lists.iter().flat_map(|name| ["-r", name]));
        pip.run("pip could not install the packages of requirements.txt").await?;
    }
    stamp.write()
}

/// A list of requirements, followed by those that it names with `-r` or `-c`.
fn with_included(list: &Path, depth: u8) -> Vec<u8> {
    let contents = fs::read(list).unwrap_or_default();
    let text = String::from_utf8_lossy(&contents).replace('=', " ");
    let words: Vec<_> = text.trim_start_matches('\u{feff}').split_whitespace().collect();
    let includes =
        words.windows(2).filter(|pair| depth > 0 && ["-r", "-c", "--requirement", "--constraint"].contains(&pair[0]));
    contents
        .into_iter()
        .chain(includes.flat_map(|pair| with_included(&list.with_file_name(pair[1]), depth - 1)))
        .collect()
}

/// componentize-py wraps what the plugin's Python printed in tracebacks of its own.
fn guests_words(printed: &str) -> &str {
    let inner = printed.split_once("AssertionError: ").map_or(printed, |(_, rest)| rest);
    let own = inner.split_once("\nCaused by:").map_or(inner, |(own, _)| own).trim();
    if own.contains('\n') || own.contains(".py") || own.contains(".toml") { own } else { inner.trim() }
}
