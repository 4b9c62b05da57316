//! The client's errors as a scenario names them, and back.

use wasmtime_wasi_http::Error;

use super::error::NameNotFound;
use crate::scenario::HttpFault;

/// With a message, where the name does not say it all.
pub fn fault_of(error: &Error) -> (HttpFault, Option<String>) {
    let fault = match error {
        // A replay's own timer runs out in the same way, unless the plugin has since been given a longer timeout.
        Error::ConnectionReadTimeout => HttpFault::Silence,
        Error::ConnectionTerminated => HttpFault::Reset,
        Error::ConnectionRefused => HttpFault::Refused,
        Error::ConnectionTimeout => HttpFault::ConnectTimeout,
        Error::DnsError { .. } => HttpFault::NameNotFound,
        Error::DestinationIpUnroutable => HttpFault::Unroutable,
        Error::TlsCertificateError => HttpFault::BadCertificate,
        Error::TlsProtocolError => HttpFault::BadTls,
        Error::HttpResponseIncomplete => HttpFault::Incomplete,
        Error::InternalError(message) => return (HttpFault::Other, message.clone()),
        other => return (HttpFault::Other, Some(other.to_string())),
    };
    (fault, None)
}

/// `None` for one that is no error, but the lack of an answer.
pub fn error_of(fault: HttpFault, message: Option<&String>) -> Option<Error> {
    Some(match fault {
        HttpFault::Silence | HttpFault::Unread => return None,
        HttpFault::Reset => Error::ConnectionTerminated,
        HttpFault::Refused => Error::ConnectionRefused,
        HttpFault::ConnectTimeout => Error::ConnectionTimeout,
        HttpFault::NameNotFound => NameNotFound.into(),
        HttpFault::Unroutable => Error::DestinationIpUnroutable,
        HttpFault::BadCertificate => Error::TlsCertificateError,
        HttpFault::BadTls => Error::TlsProtocolError,
        HttpFault::Incomplete => Error::HttpResponseIncomplete,
        HttpFault::Other => Error::InternalError(message.cloned()),
    })
}
