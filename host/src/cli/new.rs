//! `wasm-iterate new`
#[derive(clap::Args)]
pub struct Args {}
pub fn execute(_: &Args) -> anyhow::Result<u8> {
    Ok(0)
}
