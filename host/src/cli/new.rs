//! `wasm-iterate new`

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, ensure};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make. Its last part names the plugin
    name: PathBuf,
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
}

/// Paths in the new project, with their contents from the crate.
macro_rules! files {
    ($($to:literal <- $from:literal,)+) => {
        vec![$(($to, include_str!(concat!("../../", $from)))),+]
    };
}

pub fn execute(Args { name: folder, lang }: &Args) -> anyhow::Result<u8> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let fits = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure!(fits, "a plugin's name is a letter, then letters, digits, - and _; try something like my-poller");
    let is_free = fs::read_dir(folder).map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, "{} already exists; choose another name, or an empty folder", folder.display());

    let mut steps = String::new();
    for (path, template) in lang.files() {
        let text = template.replace("{{name}}", name).replace("{{crate}}", &name.replace('-', "_"));
        if path == "README.md" {
            steps = text
                .split("```")
                .nth(1)
                .unwrap_or_default()
                .lines()
                .skip(1)
                .map(|step| format!("  {step}\n"))
                .collect();
        }
        let path = folder.join(path);
        let written = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    super::print(format!("Made {0}. To test, build and run it:\n\n  cd {0}\n{steps}", folder.display()))
}

impl Language {
    fn files(self) -> Vec<(&'static str, &'static str)> {
        let (own, ignored) = match self {
            Self::Rust => (rust(), "/target\n/.wasm-iterate\n"),
            Self::Python => (python(), "*.wasm\n__pycache__\n/.venv\n/bindings\n/.wasm-iterate\n"),
            Self::Js => (javascript(), "*.wasm\n/node_modules\n/types\n/.wasm-iterate\n"),
        };
        [own, vec![(".gitignore", ignored)]].concat()
    }
}

/// The SDK is on no registry, so each project gets a copy.
fn rust() -> Vec<(&'static str, &'static str)> {
    let mut files = files! {
        "README.md" <- "templates/rust/README.md",
        "Cargo.toml" <- "templates/rust/Cargo.toml.in",
        "src/lib.rs" <- "templates/rust/lib.rs",
        "sdk/wit/plugin.wit" <- "wit/plugin.wit",
        "sdk/wit/deps/io.wit" <- "wit/deps/io.wit",
        "sdk/wit/deps/postgres.wit" <- "wit/deps/postgres.wit",
        "sdk/src/bindings.rs" <- "templates/sdk/bindings.rs",
        "sdk/src/context.rs" <- "templates/sdk/context.rs",
        "sdk/src/export.rs" <- "templates/sdk/export.rs",
        "sdk/src/lib.rs" <- "templates/sdk/lib.rs",
        "sdk/src/metrics.rs" <- "templates/sdk/metrics.rs",
        "sdk/src/outcome.rs" <- "templates/sdk/outcome.rs",
        "sdk/src/postgres/error.rs" <- "templates/sdk/postgres/error.rs",
        "sdk/src/postgres/mod.rs" <- "templates/sdk/postgres/mod.rs",
        "sdk/src/postgres/row.rs" <- "templates/sdk/postgres/row.rs",
        "sdk/src/postgres/value.rs" <- "templates/sdk/postgres/value.rs",
        "sdk/src/state.rs" <- "templates/sdk/state.rs",
        "sdk/src/testing/fake.rs" <- "templates/sdk/testing/fake.rs",
        "sdk/src/testing/mod.rs" <- "templates/sdk/testing/mod.rs",
        "sdk/src/time.rs" <- "templates/sdk/time.rs",
    };
    let manifest = include_str!("../../templates/sdk.toml");
    files.push(("sdk/Cargo.toml", manifest.split("\n[lints]").next().unwrap_or(manifest)));
    files
}

fn python() -> Vec<(&'static str, &'static str)> {
    files! {
        "README.md" <- "templates/python/README.md",
        "app.py" <- "templates/python/app.py",
        "logic.py" <- "templates/python/logic.py",
        "test_logic.py" <- "templates/python/test_logic.py",
        "web.py" <- "templates/python/web.py",
        "wit/world.wit" <- "templates/python/world.wit",
        "wit/deps/http.wit" <- "templates/python/http.wit",
        "wit/deps/io.wit" <- "templates/python/io.wit",
        "wit/deps/plugin.wit" <- "wit/plugin.wit",
        "wit/deps/postgres.wit" <- "wit/deps/postgres.wit",
    }
}

fn javascript() -> Vec<(&'static str, &'static str)> {
    files! {
        "README.md" <- "templates/js/README.md",
        "package.json" <- "templates/js/package.json.in",
        "tsconfig.json" <- "templates/js/tsconfig.json",
        "bundle.config.js" <- "templates/js/bundle.config.js",
        "handler.js" <- "templates/js/handler.js",
        "logic.js" <- "templates/js/logic.js",
        "logic.test.js" <- "templates/js/logic.test.js",
        "wit/world.wit" <- "templates/js/world.wit",
        "wit/deps/cli.wit" <- "templates/js/cli.wit",
        "wit/deps/io.wit" <- "wit/deps/io.wit",
        "wit/deps/plugin.wit" <- "wit/plugin.wit",
        "wit/deps/postgres.wit" <- "wit/deps/postgres.wit",
    }
}
