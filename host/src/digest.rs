//! Hashes and unguessable names.

use aws_lc_rs::digest::{Context, SHA256};

pub type Hash = [u8; 32];

pub fn sha256(parts: &[&[u8]]) -> Hash {
    let mut context = Context::new(&SHA256);
    parts.iter().for_each(|part| context.update(part));
    let mut hash = Hash::default();
    hash.copy_from_slice(context.finish().as_ref());
    hash
}

/// As OCI registries and our logs write it: `sha256:…`.
pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(sha256(&[bytes])))
}

/// A number that no other process picks. It is no secret.
pub fn unique_number() -> u64 {
    // The standard library seeds this from the operating system.
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

/// `BYTES` secure random bytes, in hex.
#[cfg(feature = "cli")]
pub fn random_hex<const BYTES: usize>() -> std::io::Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(std::io::Error::other)?;
    Ok(hex::encode(bytes))
}
