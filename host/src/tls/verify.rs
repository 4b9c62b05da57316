//! Checks a database's certificate as libpq and other clients on OpenSSL do.
//!
//! The web's rules are narrower. The manuals of Postgres and Redis have people make certificates of version 1,
//! self-signed ones, and ones with only a common name. Those pass here, but only under a root that the user named.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, SubjectAltName};
use x509_cert::{Certificate, Version};

use super::Trust;

const MAX_INTERMEDIATES: u8 = 4;

#[derive(Debug)]
pub struct Verifier {
    /// Without any, the connection is encrypted and the server is not identified.
    pub roots: Option<Roots>,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub struct Roots {
    all: Arc<RootCertStore>,
    named: Vec<Certificate>,
}

impl Roots {
    #[cfg(feature = "plugins")]
    pub fn only(named: &Trust) -> Self {
        let mut all = RootCertStore::empty();
        all.add_parsable_certificates(named.certificates().iter().cloned());
        Self { all: Arc::new(all), named: parse_all(named.certificates()) }
    }

    pub fn with_system(named: &Trust) -> Self {
        Self { all: named.roots(), named: parse_all(named.certificates()) }
    }
}

impl Verifier {
    /// Whether a named root vouches for a certificate, through authorities that have no constraints on names.
    fn leads_to_named_root(
        &self,
        roots: &Roots,
        leaf: &Certificate,
        intermediates: &[Certificate],
        now: UnixTime,
    ) -> bool {
        let mut current = leaf;
        for depth in 0..=MAX_INTERMEDIATES {
            let has_signed = |issuer: &&Certificate| is_current(issuer, now) && self.has_signed(issuer, current);
            if roots
                .named
                .iter()
                .filter(|root| *root == leaf || may_issue(root, depth, true))
                .any(|root| has_signed(&root))
            {
                return true;
            }
            match intermediates.iter().filter(|issuer| may_issue(issuer, depth, false)).find(has_signed) {
                Some(issuer) => current = issuer,
                None => break,
            }
        }
        false
    }

    fn has_signed(&self, issuer: &Certificate, certificate: &Certificate) -> bool {
        let (Ok(key), Ok(signed)) = (public_key(issuer), certificate.tbs_certificate().to_der()) else { return false };
        issuer.tbs_certificate().subject() == certificate.tbs_certificate().issuer()
            && is_signature(&key, self.algorithms.all, &signed, certificate.signature().raw_bytes())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let certificate = parse(der)?;
        if !is_current(&certificate, now) {
            return Err(CertificateError::Expired.into());
        }
        let is_under_named_root = self.leads_to_named_root(roots, &certificate, &parse_all(intermediates), now);
        if certificate.tbs_certificate().version() != Version::V1 && !roots.named.contains(&certificate) {
            let parsed = ParsedCertificate::try_from(der)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &roots.all, intermediates, now, self.algorithms.all)
                .map_err(|error| if self.has_signed(&certificate, &certificate) { self_signed() } else { error })?;
        } else if !is_under_named_root {
            return Err(CertificateError::UnknownIssuer.into());
        }
        if self.checks_name && !is_for(&certificate, name, is_under_named_root) {
            return Err(Error::General(format!("the server's certificate is not for the host {}", name.to_str())));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(&parse(certificate)?)?;
        let mut of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let is_valid = of_scheme.any(|(_, algorithms)| is_signature(&key, algorithms, message, signed.signature()));
        is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(&parse(certificate)?)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The hash of a certificate that SCRAM binds a login to, as RFC 5929 chooses it.
#[cfg(feature = "plugins")]
pub fn end_point(der: &CertificateDer<'_>) -> Option<Vec<u8>> {
    use aws_lc_rs::digest;

    let algorithm = match parse(der).ok()?.signature_algorithm().oid.to_string().as_str() {
        // RSA and ECDSA, with MD5, SHA-1 or SHA-256.
        "1.2.840.113549.1.1.4"
        | "1.2.840.113549.1.1.5"
        | "1.2.840.113549.1.1.11"
        | "1.2.840.10045.4.1"
        | "1.2.840.10045.4.3.2" => &digest::SHA256,
        "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" => &digest::SHA384,
        "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(algorithm, der).as_ref().to_vec())
}

/// The common name counts only where there is no alternative name of the kind that is wanted.
fn is_for(certificate: &Certificate, name: &ServerName<'_>, may_use_common_name: bool) -> bool {
    let host = name.to_str();
    let octets = host.parse().ok().map(|address| match address {
        std::net::IpAddr::V4(address) => address.octets().to_vec(),
        std::net::IpAddr::V6(address) => address.octets().to_vec(),
    });
    let matches = |pattern: &str| match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, parent))) => octets.is_none() && domain.eq_ignore_ascii_case(parent),
        _ => pattern.eq_ignore_ascii_case(&host),
    };
    let Ok(alternatives) = certificate.tbs_certificate().get_extension::<SubjectAltName>() else { return false };
    let mut has_wanted_kind = false;
    for alternative in alternatives.into_iter().flat_map(|(_, names)| names.0) {
        match alternative {
            GeneralName::DnsName(pattern) if matches(pattern.as_str()) => return true,
            GeneralName::IpAddress(address) if octets.as_deref() == Some(address.as_bytes()) => return true,
            GeneralName::DnsName(_) => has_wanted_kind |= octets.is_none(),
            GeneralName::IpAddress(_) => has_wanted_kind |= octets.is_some(),
            _ => {}
        }
    }
    let mut attributes = certificate.tbs_certificate().subject().iter();
    let common_name = attributes.find(|attribute| attribute.oid == rfc4519::CN).filter(|_| may_use_common_name);
    !has_wanted_kind && common_name.is_some_and(|name| str::from_utf8(name.value.value()).is_ok_and(matches))
}

/// Whether it is an authority that may have this many others below it. A root of version 1 cannot say.
fn may_issue(issuer: &Certificate, below: u8, is_root: bool) -> bool {
    let issuer = issuer.tbs_certificate();
    let is_understood = |extension: &x509_cert::ext::Extension| {
        [rfc5280::ID_CE_BASIC_CONSTRAINTS, rfc5280::ID_CE_KEY_USAGE].contains(&extension.extn_id)
            || !(extension.critical || extension.extn_id == rfc5280::ID_CE_NAME_CONSTRAINTS)
    };
    let is_authority = match issuer.get_extension::<BasicConstraints>() {
        Ok(Some((_, basic))) => basic.ca && basic.path_len_constraint.is_none_or(|most| below <= most),
        _ => is_root && issuer.version() == Version::V1,
    };
    let may_sign =
        issuer.get_extension::<KeyUsage>().is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.key_cert_sign()));
    is_authority && may_sign && issuer.extensions().into_iter().flatten().all(is_understood)
}

fn self_signed() -> Error {
    let advice =
        "name it as the root, with ca-file, or sslrootcert for Postgres, or SSL_CERT_FILE for the fleet's Redis";
    Error::General(format!("the server's certificate is self-signed; {advice}"))
}

fn is_current(certificate: &Certificate, now: UnixTime) -> bool {
    let validity = certificate.tbs_certificate().validity();
    (validity.not_before.to_unix_duration().as_secs()..=validity.not_after.to_unix_duration().as_secs())
        .contains(&now.as_secs())
}

fn is_signature(
    key: &SubjectPublicKeyInfoDer<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let Ok(key) = webpki::RawPublicKeyEntity::try_from(key) else { return false };
    algorithms.iter().any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

fn public_key(certificate: &Certificate) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let key = certificate.tbs_certificate().subject_public_key_info().to_der();
    key.map(Into::into).map_err(|_| CertificateError::BadEncoding)
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)
}

fn parse_all(certificates: &[CertificateDer<'_>]) -> Vec<Certificate> {
    certificates.iter().flat_map(parse).collect()
}
