//! A private certificate authority.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// An authority, and a certificate from it for `localhost` alone, as PEM files.
pub struct Authority(TempDir);

impl Default for Authority {
    fn default() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &issuer).unwrap();

        let authority = Self(tempfile::tempdir().unwrap());
        std::fs::write(authority.ca_file(), issuer.pem()).unwrap();
        std::fs::write(authority.certificate_file(), certificate.pem()).unwrap();
        std::fs::write(authority.key_file(), key.serialize_pem()).unwrap();
        authority
    }
}

impl Authority {
    pub fn ca_file(&self) -> PathBuf {
        self.0.path().join("ca.pem")
    }

    pub fn certificate_file(&self) -> PathBuf {
        self.0.path().join("server.crt")
    }

    pub fn key_file(&self) -> PathBuf {
        self.0.path().join("server.key")
    }
}
