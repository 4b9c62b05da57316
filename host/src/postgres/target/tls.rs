//! What a connection string says about TLS.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};

use super::files::in_home;
use super::parameters::Parameters;
use crate::tls::Trust;
use crate::tls::verify::{Roots, Verifier};

pub struct Tls {
    pub mode: SslMode,
    /// The handshake starts at once, without asking the server first.
    pub is_direct: bool,
    pub config: Arc<ClientConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, SslMode); 6] = [
    ("disable", SslMode::Disable),
    ("allow", SslMode::Allow),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];
const VERSIONS: [(&str, u8); 4] = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];

impl Tls {
    /// `ca_file` stands in for a root that the string does not name.
    pub fn take(parameters: &mut Parameters, ca_file: &Trust) -> anyhow::Result<Self> {
        let root = parameters.text("sslrootcert");
        let is_required = parameters.text("requiressl").is_some_and(|value| value.starts_with('1'));
        let default = match root.as_deref() {
            Some("system") => SslMode::VerifyFull,
            _ if is_required => SslMode::Require,
            _ => SslMode::Prefer,
        };
        let mode = parameters.choice("sslmode", &MODES)?.unwrap_or(default);
        let is_direct = parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
        ensure!(
            !is_direct || mode >= SslMode::Require,
            "sslnegotiation=direct needs sslmode=require, or a stronger one"
        );
        parameters.allow_only("sslcompression", &["0"])?;

        let oldest = parameters.choice("ssl_min_protocol_version", &VERSIONS)?.unwrap_or(2);
        let newest = parameters.choice("ssl_max_protocol_version", &VERSIONS)?.unwrap_or(3);
        let versions = [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(minor, _)| (oldest..=newest).contains(minor));
        let provider = crate::tls::provider();
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions.map(|(_, version)| version).collect::<Vec<_>>())
            .context("ssl_min_protocol_version and ssl_max_protocol_version must allow TLSv1.2 or TLSv1.3")?;
        let verifier = Verifier {
            roots: roots(root.as_deref(), mode, ca_file)?,
            checks_name: mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match client_certificate(parameters, mode, &provider)? {
            Some(certified) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = parameters.choice("sslsni", &[("1", true), ("0", false)])?.unwrap_or(true);
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { mode, is_direct, config: Arc::new(config) })
    }
}

fn roots(named: Option<&str>, mode: SslMode, ca_file: &Trust) -> anyhow::Result<Option<Roots>> {
    if named == Some("system") {
        ensure!(
            mode == SslMode::VerifyFull,
            "sslrootcert=system needs sslmode=verify-full, as anyone can get such a certificate"
        );
        return Ok(Some(Roots::with_system(&Trust::default())));
    }
    let uses_ca_file = mode >= SslMode::VerifyCa && !ca_file.certificates().is_empty();
    let file = named.map(PathBuf::from).or_else(|| in_home(".postgresql/root.crt").filter(|_| !uses_ca_file));
    let roots = match (file, mode) {
        (_, SslMode::Disable) | (None, SslMode::Allow | SslMode::Prefer | SslMode::Require) => return Ok(None),
        (Some(file), _) => Roots::only(&Trust::new(Some(&file)).context("sslrootcert")?),
        (None, SslMode::VerifyFull) => Roots::with_system(ca_file),
        (None, SslMode::VerifyCa) if uses_ca_file => Roots::only(ca_file),
        (None, SslMode::VerifyCa) => {
            bail!("sslmode=verify-ca needs a root; name one with sslrootcert or ca-file, or use verify-full")
        }
    };
    if let Some(list) = in_home(".postgresql/root.crl") {
        bail!("lists of revoked certificates are not supported; move {} away", list.display());
    }
    Ok(Some(roots))
}

fn client_certificate(
    parameters: &mut Parameters,
    mode: SslMode,
    provider: &CryptoProvider,
) -> anyhow::Result<Option<CertifiedKey>> {
    let may_send = parameters.choice("sslcertmode", &[("allow", true), ("disable", false)])?.unwrap_or(true);
    let mut file = |keyword, default| parameters.text(keyword).map(PathBuf::from).or_else(|| in_home(default));
    let (chain, key) = (file("sslcert", ".postgresql/postgresql.crt"), file("sslkey", ".postgresql/postgresql.key"));
    let Some(chain) = chain.filter(|_| may_send && mode != SslMode::Disable) else { return Ok(None) };
    let chain = Trust::new(Some(&chain)).context("sslcert")?.certificates().to_vec();
    let key = private_key(&key.context("sslcert needs its key; name it with sslkey")?).context("sslkey")?;
    // Unlike the usual constructor, this takes a certificate of version 1.
    Ok(Some(CertifiedKey::new(chain, provider.key_provider.load_private_key(key).context("sslkey")?)))
}

fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let (file, shown) = (path.metadata(), path.display());
    let file = file.with_context(|| format!("cannot read {shown}"))?;
    let forbidden = if file.uid() == 0 { 0o037 } else { 0o077 };
    ensure!(file.mode() & forbidden == 0, "others may read {shown}; use chmod 600, or 640 if root owns it");
    PrivateKeyDer::from_pem_file(path).with_context(|| format!("{shown} must be PEM, with no passphrase"))
}
