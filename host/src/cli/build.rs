//! `wasm-iterate build`

use std::path::PathBuf;

use super::FAILURE;
use crate::project::Project;

#[derive(clap::Args)]
pub struct Args {
    /// The project's folder
    #[arg(value_name = "DIR", default_value = ".")]
    pub folder: PathBuf,
}

pub async fn execute(Args { folder }: Args) -> anyhow::Result<u8> {
    match Project::find(&folder)?.build().await {
        Ok(plugin) => super::print([plugin.as_os_str().as_encoded_bytes(), b"\n"].concat()),
        Err(error) => Ok(super::fail(FAILURE, &error)),
    }
}
