//! Plugin projects: making one, building it, and noticing when it is saved.

mod javascript;
mod python;
mod rust;
mod templates;
mod tool;
mod watcher;

use std::path::{Path, PathBuf};

use anyhow::Context;

pub use self::templates::create;
pub use self::tool::announce;
pub use self::watcher::SourceWatcher;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
}

pub struct Project {
    /// With its links resolved.
    pub folder: PathBuf,
    pub language: Language,
}

impl Project {
    pub fn find(folder: &Path) -> anyhow::Result<Self> {
        let signs = [("Cargo.toml", Language::Rust), ("app.py", Language::Python), ("package.json", Language::Js)];
        let (_, language) = signs.into_iter().find(|(file, _)| folder.join(file).is_file()).with_context(|| {
            format!(
                "{} has no Cargo.toml, app.py or package.json; name a project's folder, or make one with \
                 `wasm-iterate new NAME`",
                folder.display()
            )
        })?;
        Ok(Self { folder: folder.canonicalize()?, language })
    }

    /// Installs what is missing, checks types, and gives the plugin's path. Tools write to standard error.
    pub async fn build(&self) -> anyhow::Result<PathBuf> {
        match self.language {
            Language::Rust => rust::build(&self.folder).await,
            Language::Python => python::build(&self.folder).await,
            Language::Js => javascript::build(&self.folder).await,
        }
    }
}
