//! The client's errors in the terms of `wasi:http`.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};

use rustls::CertificateError;
use wasmtime_wasi_http::Error;

pub struct SendError {
    /// For the plugin.
    pub code: Error,
    /// What the operator should know that the code cannot say.
    pub advice: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the name was not found")]
pub struct NameNotFound;

impl From<NameNotFound> for Error {
    fn from(error: NameNotFound) -> Self {
        Self::DnsError { rcode: Some(error.to_string()), info_code: None }
    }
}

pub fn translate(error: hyper_util::client::legacy::Error) -> SendError {
    if let Some(tls) = cause::<rustls::Error>(&error) {
        let (code, advice) = match tls {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
                (Error::TlsCertificateError, crate::tls::UNKNOWN_ISSUER.into())
            }
            rustls::Error::InvalidCertificate(_) => (Error::TlsCertificateError, tls.to_string()),
            _ => (Error::TlsProtocolError, tls.to_string()),
        };
        return SendError { code, advice: Some(advice) };
    }
    let code = match cause::<io::Error>(&error).map(io::Error::kind) {
        _ if cause::<NameNotFound>(&error).is_some() => NameNotFound.into(),
        Some(ErrorKind::TimedOut) => Error::ConnectionTimeout,
        Some(ErrorKind::ConnectionRefused) => Error::ConnectionRefused,
        Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => Error::DestinationIpUnroutable,
        Some(ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof) => {
            Error::ConnectionTerminated
        }
        _ if cause::<hyper::Error>(&error).is_some_and(hyper::Error::is_incomplete_message) => {
            Error::HttpResponseIncomplete
        }
        _ => Error::InternalError(Some(format!("{:#}", anyhow::Error::new(error)))),
    };
    SendError { code, advice: None }
}

fn cause<'a, T: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a T> {
    // An I/O error's `source` skips the error that it wraps.
    let inner = match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as &(dyn StdError + 'static)),
        None => error.source(),
    };
    error.downcast_ref().or_else(|| cause(inner?))
}
