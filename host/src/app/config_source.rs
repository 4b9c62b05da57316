//! What to run, in a form that can be read again for a reload.

use std::path::PathBuf;
use std::sync::Arc;

use super::kernel_limits;
use crate::config::Config;
use crate::plugin::HostLanes;

pub struct ConfigSource {
    pub read: Arc<dyn Fn() -> anyhow::Result<Config> + Send + Sync>,
    /// The TOML file, if there is one.
    pub file: Option<PathBuf>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Serve,
    /// It makes one run of one loop, and exits as that does.
    OneRun,
    /// Each reload starts its loop anew, even one that is waiting or has ended.
    Develop {
        compiles_quickly: bool,
    },
}

impl ConfigSource {
    /// Reads on a thread that may wait for a stalled file.
    pub async fn read(&self) -> anyhow::Result<(Config, HostLanes)> {
        let read = self.read.clone();
        tokio::task::spawn_blocking(move || {
            read().and_then(|config| kernel_limits::check(&config.loops).map(|lanes| (config, lanes)))
        })
        .await?
    }
}
