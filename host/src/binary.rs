//! A plugin's bytes, read once, so that what is verified, hashed and compiled is the same.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use crate::config::TrustedKey;

pub const MAX_BYTES: u64 = 256 << 20;
const MAX_SIGNATURE_BYTES: u64 = 16 << 10;

pub struct Binary {
    pub bytes: Vec<u8>,
    pub digest: String,
    /// The text of a minisign signature.
    pub signature: Option<String>,
    /// The digest of the manifest by which a registry has it.
    pub pulled_as: Option<String>,
}

impl Binary {
    pub fn new(bytes: Vec<u8>, signature: Option<String>) -> Self {
        Self { digest: crate::digest::digest_of(&bytes), bytes, signature, pulled_as: None }
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let unreadable = "cannot read it; check the path, or build it with `wasm-iterate build`";
        let metadata = path.metadata().context(unreadable)?;
        ensure!(metadata.is_file(), "it is not a file; give the path of a .wasm file");
        ensure!(
            metadata.len() <= MAX_BYTES,
            "it is larger than the limit of 256MiB; build it in release mode, without debug information"
        );
        let bytes = read_up_to(path, MAX_BYTES).context(unreadable)?;
        let signature = read_up_to(&Self::signature_path(path), MAX_SIGNATURE_BYTES).ok();
        Ok(Self::new(bytes, signature.map(String::from_utf8_lossy_owned)))
    }

    /// Where `minisign -S` puts a file's signature.
    pub fn signature_path(path: &Path) -> PathBuf {
        path.with_added_extension("minisig")
    }

    pub fn is_component(&self) -> anyhow::Result<bool> {
        match self.bytes.split_first_chunk() {
            Some((b"\0asm", [1, 0, 0, 0, ..])) => Ok(false),
            Some((b"\0asm", [_, _, 1, 0, ..])) => Ok(true),
            _ => bail!(
                "it is not a WebAssembly binary; give the .wasm file that `cargo build --target wasm32-wasip2` makes"
            ),
        }
    }

    /// With any keys, demands a signature by one of them.
    pub fn verify(&self, keys: &[TrustedKey]) -> anyhow::Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let fix =
            "sign it with `minisign -Sm PLUGIN.wasm`, and keep the .minisig file beside it (also when you push it)";
        let text =
            self.signature.as_deref().with_context(|| format!("trusted-key is set, and it has no signature; {fix}"))?;
        let signature = minisign_verify::Signature::decode(text.trim_start_matches('\u{feff}'))
            .ok()
            .with_context(|| format!("its signature is damaged; {fix}"))?;
        let signed = keys.iter().any(|key| key.0.verify(&self.bytes, &signature, true).is_ok());
        ensure!(signed, "its signature is not by a trusted-key, or is for other contents; {fix}");
        Ok(())
    }
}

fn read_up_to(path: &Path, limit: u64) -> std::io::Result<Vec<u8>> {
    let file = std::fs::File::open(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
