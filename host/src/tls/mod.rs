//! Whom outgoing connections trust.

#[cfg(any(feature = "plugins", feature = "redis"))]
pub mod verify;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

#[cfg(feature = "plugins")]
pub const UNKNOWN_ISSUER: &str = "its certificate has an unknown issuer; trust a private authority with --ca-file FILE";

/// The system's roots, and those of a `ca-file`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trust(Arc<[CertificateDer<'static>]>);

impl Trust {
    pub fn new(ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = ca_file else { return Ok(Self::default()) };
        let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Arc<[_]>, _>>);
        let certificates = certificates.with_context(|| format!("cannot read certificates from {}", path.display()))?;
        ensure!(
            !certificates.is_empty(),
            "{} holds no certificate; it should be PEM, with BEGIN CERTIFICATE lines",
            path.display()
        );
        Ok(Self(certificates))
    }

    pub fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = system_roots().clone();
        if !self.0.is_empty() {
            Arc::make_mut(&mut roots).add_parsable_certificates(self.0.iter().cloned());
        }
        roots
    }

    /// Those of the file alone.
    #[cfg(any(feature = "plugins", feature = "redis"))]
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.0
    }

    /// For HTTP/2 or HTTP/1.1, as the server likes.
    pub fn https_config(&self) -> Result<ClientConfig, rustls::Error> {
        let mut config = client_builder()?.with_root_certificates(self.roots()).with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }

    /// For servers that are not on the web, whose certificates are often home-made. It may read files.
    #[cfg(any(feature = "plugins", feature = "redis"))]
    pub fn socket_config(&self) -> Result<ClientConfig, rustls::Error> {
        let verifier = verify::Verifier {
            roots: Some(verify::Roots::with_system(self)),
            checks_name: true,
            algorithms: provider().signature_verification_algorithms,
        };
        Ok(client_builder()?.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
    }

    /// An HTTP client for the host's own requests, which obeys the proxy variables.
    pub fn http_client(&self) -> Result<reqwest::ClientBuilder, rustls::Error> {
        Ok(reqwest::Client::builder().tls_backend_preconfigured(self.https_config()?))
    }
}

/// They are read from files at the first call.
pub fn system_roots() -> &'static Arc<RootCertStore> {
    static SYSTEM: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Arc::new(roots)
    });
    &SYSTEM
}

/// The process's provider if the embedding program has chosen one, and otherwise the default of rustls.
pub fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
}

fn client_builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()
}

/// For the client of registries, which cannot be handed a provider. It takes that choice from the embedding program,
/// so it must wait until that client is about to need it.
#[cfg(feature = "plugins")]
pub fn install_provider() {
    let _already_chosen = CryptoProvider::clone(&provider()).install_default();
}
