//! Builds the plugins and test guests, once for each run.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The component that the package `name` builds.
pub fn guest(name: &str) -> PathBuf {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        crate::output(Command::new("make").arg("guests").current_dir(repository()));
        repository().join("target/guests/wasm32-wasip2/guest")
    });
    BUILT.join(name.replace('-', "_")).with_extension("wasm")
}
