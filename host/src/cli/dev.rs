//! `wasm-iterate dev`

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::flags::{HostFlags, LoopFlags};
use super::target::RunArgs;
use super::{FAILURE, build, run};
use crate::admin::ReloadRequest;
use crate::app::config_source::{ConfigSource, Purpose};
use crate::config::{Config, OnGiveUp};
use crate::project::{Language, Project, SourceWatcher, announce};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    project: build::Args,
    #[command(flatten)]
    loop_flags: LoopFlags,
    #[command(flatten)]
    host_flags: HostFlags,
}

pub async fn execute(Args { project, loop_flags, host_flags }: Args) -> anyhow::Result<u8> {
    let project = Project::find(&project.folder)?;
    let target = |plugin: &Path| RunArgs::for_plugin(plugin, loop_flags.clone(), host_flags.clone());
    // Bad flags are refused now, and not after the build.
    let written = written_folders(&target("plugin.wasm".as_ref()).read()?);
    let mut sources = SourceWatcher::new(&project.folder, written).await;
    let target = target(&first_good_build(&project, &mut sources).await);

    let (reader, wants_rollback) = (target.clone(), loop_flags.0.keys().any(|key| key == "rollback"));
    let config_source = ConfigSource {
        read: Arc::new(move || Ok(for_development(reader.read()?, wants_rollback))),
        file: None,
        // An interpreter would take seconds to optimise at each save.
        purpose: Purpose::Develop { compiles_quickly: project.language != Language::Rust },
    };
    let (reloads, requests) = ReloadRequest::channel();
    tokio::select! {
        status = run::serve(config_source, &target, (reloads.clone(), requests)) => status,
        never = rebuild_at_each_save(&project, &mut sources, reloads) => match never {},
    }
}

/// What was saved last is what runs, however it does, and the host waits for the next save.
fn for_development(mut config: Config, wants_rollback: bool) -> Config {
    for settings in config.loops.iter_mut().map(|one| &mut one.settings) {
        settings.rollback &= wants_rollback;
        if settings.max_iterations == 0 {
            settings.on_give_up.get_or_insert(OnGiveUp::Stop);
            config.host.keep_running = true;
        }
    }
    config
}

fn written_folders(config: &Config) -> Vec<PathBuf> {
    let granted = config.loops.iter().flat_map(|one| &one.settings.dir).filter(|dir| dir.writable);
    let recordings = config.loops.iter().filter_map(|one| one.settings.record.clone());
    let own = recordings.chain([config.host.data_path()]).chain(config.host.cache_path());
    let folders = granted.map(|dir| dir.host.clone()).chain(own);
    folders.filter_map(|folder| folder.canonicalize().or_else(|_| std::path::absolute(folder)).ok()).collect()
}

async fn first_good_build(project: &Project, sources: &mut SourceWatcher) -> PathBuf {
    loop {
        match project.build().await {
            Ok(plugin) => return plugin,
            Err(error) => super::fail(FAILURE, &anyhow::anyhow!("{error:#}; waiting for the next save")),
        };
        sources.next().await;
    }
}

async fn rebuild_at_each_save(project: &Project, sources: &mut SourceWatcher, host: mpsc::Sender<ReloadRequest>) -> ! {
    loop {
        sources.next().await;
        announce("building");
        if let Err(error) = project.build().await {
            super::fail(FAILURE, &anyhow::anyhow!("{error:#}; the last good build goes on running"));
            continue;
        }
        // The log says what comes of it.
        let _host_is_draining = host.send(ReloadRequest { loop_name: None, reply: oneshot::channel().0 }).await;
    }
}
