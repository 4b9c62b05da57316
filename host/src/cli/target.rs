//! What `run` and `check` are pointed at: a plugin with flags, or a TOML file.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail};

use super::flags::{self, HostFlags, LoopFlags};
use crate::capability::Grants;
use crate::config::{self, Config, HostSettings, LoopConfig, LoopSettings, Source};

#[derive(Clone, clap::Args)]
pub struct RunArgs {
    /// A .wasm file, an oci://REGISTRY/NAME:TAG reference, or a .toml file of loops
    #[arg(value_name = "PLUGIN|FILE")]
    path: PathBuf,
    /// Of a file's loops, take only this one. It can be repeated
    #[arg(long, value_name = "LOOP")]
    only: Vec<String>,
    #[command(flatten)]
    loop_flags: LoopFlags,
    #[command(flatten)]
    pub host_flags: HostFlags,
}

impl RunArgs {
    pub fn for_plugin(path: &Path, loop_flags: LoopFlags, host_flags: HostFlags) -> Self {
        Self { path: path.to_owned(), only: Vec::new(), loop_flags, host_flags }
    }

    pub fn file(&self) -> Option<PathBuf> {
        self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")).then(|| self.path.clone())
    }

    /// A flag beats the environment, which beats the file.
    pub fn read(&self) -> anyhow::Result<Config> {
        let Config { host, loops } = match self.file() {
            Some(path) => self.read_file(&path)?,
            None => Config { host: HostSettings::default(), loops: vec![self.read_flags()?] },
        };
        Ok(Config { host: self.host_flags.0.host(host)?, loops })
    }

    fn read_file(&self, path: &Path) -> anyhow::Result<Config> {
        if let Some(key) = self.loop_flags.0.keys().next() {
            bail!("{key} is a setting of a loop, so it goes in {}, under [defaults] or [loops.NAME]", path.display());
        }
        config::file::read(path, &self.only, &|LoopConfig { source, settings }| {
            let mut problems = Grants::problems(settings);
            if matches!(source, Source::File(path) if !path.exists()) {
                problems.push(("plugin", format!("there is no file {source}; paths start at the folder of this file")));
            }
            problems
        })
    }

    fn read_flags(&self) -> anyhow::Result<LoopConfig> {
        anyhow::ensure!(self.only.is_empty(), "--only chooses among the loops of a TOML file; leave it out");
        let source = Source::from_argument(&self.path).map_err(|problem| anyhow!(problem))?;
        let given = &self.loop_flags.0;
        let mut settings =
            LoopSettings::new(Some(source.stem()).filter(|stem| !stem.is_empty()).unwrap_or("plugin".into()));
        let mut problems = given.apply(LoopSettings::ALL, &mut settings);
        problems.extend(settings.stated_problems(|key| given.keys().any(|given| given == key)));
        problems.extend(Grants::problems(&settings));
        flags::refuse(&problems).map(|()| LoopConfig { source, settings })
    }
}

/// The host's settings for a command that works beside a host: from its file, if named, and from flags.
pub fn host_settings(file: Option<&Path>, given: &flags::Given) -> anyhow::Result<HostSettings> {
    given.host(file.map(config::file::read_host).transpose()?.unwrap_or_default())
}
