//! `wasm-iterate push`

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};

use super::FAILURE;
use super::flags::CacheFlags;
use crate::config::Source;
use crate::event::Emitter;
use crate::plugin::compiler::Compiler;
use crate::plugin::{Demand, LoadPriority, Loader, oci};

#[derive(clap::Args)]
pub struct Args {
    /// The plugin. A PLUGIN.minisig signature beside it is published too
    plugin: PathBuf,
    /// Where to publish it, as oci://REGISTRY/NAME:TAG
    reference: String,
    #[command(flatten)]
    flags: CacheFlags,
}

pub async fn execute(args: Args) -> anyhow::Result<u8> {
    let reference = match Source::parse(&args.reference, Path::new("")).map_err(|problem| anyhow!(problem))? {
        Source::Registry(reference) if reference.digest().is_none() => reference,
        _ => bail!("expected a destination such as oci://REGISTRY/NAME:TAG"),
    };
    // What no host could load is not published.
    let source = Source::File(args.plugin);
    let settings = args.flags.0.host(Default::default())?;
    let mut loader = Loader::new(&settings, Emitter::default());
    loader.compiler = Compiler::child(&settings);
    let binary = loader.fetch(&source, LoadPriority::SomeoneWaits).await.with_context(|| source.to_string())?;
    let code = loader
        .compile(&source, binary.clone(), Demand::default(), LoadPriority::SomeoneWaits)
        .await
        .with_context(|| source.to_string())?;
    match oci::push(&reference, &binary, &code).await {
        Ok(digest) => super::print(format!("oci://{}/{}@{digest}\n", reference.registry(), reference.repository())),
        Err(error) => Ok(super::fail(FAILURE, &error)),
    }
}
