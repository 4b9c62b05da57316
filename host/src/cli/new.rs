//! `wasm-iterate new`

use std::path::PathBuf;

use crate::project::{self, Language};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make. Its last part names the plugin
    name: PathBuf,
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
}

pub fn execute(Args { name: folder, lang }: &Args) -> anyhow::Result<u8> {
    let steps = project::create(folder, *lang)?.join("\n  ");
    super::print(format!("Made {0}. To test, build and run it:\n\n  cd {0}\n  {steps}\n", folder.display()))
}
