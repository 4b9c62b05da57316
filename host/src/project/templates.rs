//! The files of a new project. The SDKs are on no registry, so each project gets a copy of its own.

use std::fs;
use std::path::Path;

use anyhow::ensure;

use super::Language;
use super::tool::write;

/// Paths in the new project, with their contents.
type Files = Vec<(&'static str, &'static str)>;

/// Files of a folder of the crate, for a folder of the project. A name may be changed with `as`.
macro_rules! files {
    ($($to:literal <- $from:literal { $($name:literal $(as $new_name:literal)?,)+ })+) => {
        vec![$($((files!(@path $to $name $($new_name)?), include_str!(concat!("../../", $from, $name))),)+)+]
    };
    (@path $to:literal $name:literal) => { concat!($to, $name) };
    (@path $to:literal $name:literal $new_name:literal) => { concat!($to, $new_name) };
}

/// Makes a project, and gives the commands that its README starts with.
pub fn create(folder: &Path, language: Language) -> anyhow::Result<Vec<String>> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let fits = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure!(fits, "a plugin's name is a letter, then letters, digits, - and _; try something like my-poller");
    let is_free = fs::read_dir(folder).map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, "{} already exists; choose another name, or an empty folder", folder.display());

    let (files, ignored) = match language {
        Language::Rust => (rust(), "/target"),
        Language::Python => ([python(), world()].concat(), "*.wasm\n__pycache__\n/.venv\n/build"),
        Language::Js => ([javascript(), world()].concat(), "*.wasm\n/build\nnode_modules"),
    };
    for (path, template) in files {
        write(&folder.join(path), &template.replace("{{name}}", name).replace("{{crate}}", &name.replace('-', "_")))?;
    }
    write(&folder.join("sdk/jobs.sql"), include_str!("../../templates/jobs.sql"))?;
    write(&folder.join("scenarios/counts-its-runs.toml"), include_str!("../../templates/counts-its-runs.toml"))?;
    write(&folder.join(".gitignore"), &format!("{ignored}\n/.wasm-iterate\n/failures\n"))?;
    if language == Language::Js {
        // As npm will, so that the test runs before anything is installed.
        fs::create_dir(folder.join("node_modules"))?;
        std::os::unix::fs::symlink("../sdk", folder.join("node_modules/wasm-iterate"))?;
    }
    let readme = fs::read_to_string(folder.join("README.md"))?;
    Ok(readme.split("```").nth(1).unwrap_or_default().lines().skip(1).map(str::to_owned).collect())
}

fn rust() -> Files {
    let mut files = files! {
        "" <- "templates/rust/" { "README.md", "Cargo.toml.in" as "Cargo.toml", "lib.rs" as "src/lib.rs", }
        ".cargo/" <- "templates/rust/" { "config.toml", }
        "sdk/wit/" <- "wit/" { "plugin.wit", "deps/io.wit", "deps/postgres.wit", }
        "sdk/src/" <- "templates/sdk/" {
            "bindings.rs", "context.rs", "export.rs", "jobs.rs", "lib.rs", "metrics.rs", "outcome.rs",
            "postgres/error.rs", "postgres/mod.rs", "postgres/row.rs", "postgres/value.rs", "state.rs",
            "testing/fake.rs", "testing/http.rs", "testing/mod.rs", "time.rs",
        }
    };
    let manifest = include_str!("../../templates/sdk.toml");
    files.push(("sdk/Cargo.toml", manifest.split("\n[lints]").next().unwrap_or(manifest)));
    files
}

/// The WIT of the Python and JavaScript SDKs.
fn world() -> Files {
    files! {
        "sdk/wit/" <- "templates/world/" { "world.wit", }
        "sdk/wit/deps/" <- "templates/world/" { "cli.wit", "clocks.wit", "http.wit", "io.wit", }
        "sdk/wit/deps/" <- "wit/" { "plugin.wit", "deps/postgres.wit" as "postgres.wit", }
    }
}

fn python() -> Files {
    files! {
        "" <- "templates/python/" {
            "README.md", "app.py", "pyproject.toml.in" as "pyproject.toml", "requirements.txt", "test_app.py",
        }
        "sdk/" <- "templates/sdk-python/" { "requirements.txt", "tools.txt", }
        "sdk/wasm_iterate/" <- "templates/sdk-python/wasm_iterate/" {
            "__init__.py", "_checks.py", "_context.py", "_host.py", "_http/__init__.py",
            "_http/host_socket.py", "_http/httpx_transport.py", "_http/messages.py", "_http/patches.py",
            "_outcome.py", "_runtime/__init__.py", "_runtime/bundle.py", "_runtime/entry.py",
            "_runtime/event_loop.py", "_runtime/failure.py", "_runtime/files.py", "_runtime/http.py",
            "_runtime/iteration.py", "_runtime/logs.py", "_runtime/postgres.py", "_runtime/roots.py",
            "_runtime/ssl.py", "_runtime/supervisor.py", "_sql.py", "_transaction.py", "_values.py",
            "async_db.py", "db.py", "jobs.py", "metrics.py", "py.typed", "state.py", "testing/__init__.py",
            "testing/_database.py", "testing/_network.py", "testing/_test_host.py",
        }
    }
}

fn javascript() -> Files {
    files! {
        "" <- "templates/js/" {
            "README.md", "handler.js", "handler.test.js", "package.json.in" as "package.json", "tsconfig.json",
        }
        "sdk/" <- "templates/sdk-js/" { "build.js", "globals.d.ts", "package.json", }
        "sdk/src/" <- "templates/sdk-js/src/" {
            "checks.js", "context.js", "errors.js", "host.js", "index.js", "inspect.js", "jobs.js", "json.js",
            "runtime/console.js", "runtime/entry.js", "runtime/event-loop.js", "runtime/fetch.js",
            "runtime/globals.js", "runtime/http.js", "runtime/postgres.js", "runtime/process.js",
            "runtime/rejections.js", "runtime/signals.js", "runtime/stack.js", "runtime/streams.js", "runtime/store.js", "runtime/timers.js",
            "runtime/waits.js", "sql.js", "state.js", "telemetry.js", "testing.js", "values.js",
        }
    }
}
