//! The spelling and the meaning of `dir`, `allow-http` and `allow-tcp`.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use url::{Host, Url};

use super::value::Scalar;
use super::wake::WakeSource;
use crate::policy::rate::Rate;

/// A folder that a plugin may use: `HOST[::GUEST][::rw]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirGrant {
    pub(crate) host: PathBuf,
    pub(crate) guest: String,
    pub(crate) writable: bool,
}

impl Scalar for DirGrant {
    fn parse(text: &str, base: &Path) -> Result<Self, String> {
        let mut parts: Vec<_> = text.split("::").collect();
        let mode = if parts.len() > 1 { parts.pop_if(|last| matches!(*last, "rw" | "ro")) } else { None };
        let (host, guest) = match parts[..] {
            [host] => (host, host),
            [host, guest] => (host, guest),
            _ => ("", ""),
        };
        if host.is_empty() || guest.is_empty() {
            return Err("expected HOST[::GUEST][::rw], such as ./spool::/data::rw".into());
        }
        Ok(Self { host: base.join(host), guest: guest.to_owned(), writable: mode == Some("rw") })
    }

    fn show(&self) -> String {
        format!("{}::{}{}", self.host.display(), self.guest, if self.writable { "::rw" } else { "" })
    }
}

/// An origin that a plugin may send requests to: `https://*.example.com[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    url: Url,
    subdomains: bool,
}

impl Origin {
    /// Whether it allows all that the other does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self == other || ((self.subdomains || !other.subdomains) && self.allows(&other.url))
    }

    /// Of two that allow one URL, the narrower has the higher.
    pub(super) fn narrowness(&self) -> (bool, usize) {
        (!self.subdomains, self.url.host_str().map_or(0, str::len))
    }

    pub(crate) fn allows(&self, url: &Url) -> bool {
        let same_host = match (self.subdomains, self.url.domain(), url.domain()) {
            (false, ..) => self.url.host() == url.host(),
            (true, Some(parent), Some(name)) => name
                .strip_suffix(parent)
                .and_then(|rest| rest.strip_suffix('.'))
                .is_some_and(|labels| !labels.is_empty()),
            (true, ..) => false,
        };
        same_host && self.url.scheme() == url.scheme() && self.url.port() == url.port()
    }
}

impl Scalar for Origin {
    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        let subdomains = text.contains("://*.");
        let url = Url::parse(&text.replacen("://*.", "://", 1)).ok().filter(|url| {
            let bare = url.as_str() == format!("{}/", url.origin().ascii_serialization());
            let wildcard_fits = !url.as_str().contains('*') && (!subdomains || url.domain().is_some());
            matches!(url.scheme(), "http" | "https") && bare && wildcard_fits
        });
        let hint = "expected an origin without a path, such as https://api.example.com or https://*.example.com:8443";
        Ok(Self { url: url.ok_or(hint)?, subdomains })
    }

    fn show(&self) -> String {
        let origin = self.url.origin().ascii_serialization();
        if self.subdomains { origin.replacen("://", "://*.", 1) } else { origin }
    }
}

/// A TCP endpoint that a plugin may connect to: `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    host: Host,
    pub(crate) port: u16,
}

impl Endpoint {
    pub(crate) fn name(&self) -> Option<&str> {
        match &self.host {
            Host::Domain(name) => Some(name),
            _ => None,
        }
    }

    /// Its name or its address, as a certificate must have it.
    pub(crate) fn server_name(&self) -> String {
        self.host.to_string().trim_matches(['[', ']']).to_owned()
    }

    pub(crate) fn is(&self, address: SocketAddr) -> bool {
        let ip: IpAddr = match self.host {
            Host::Ipv4(ip) => ip.into(),
            Host::Ipv6(ip) => ip.into(),
            Host::Domain(_) => return false,
        };
        ip == address.ip() && self.port == address.port()
    }
}

impl Scalar for Endpoint {
    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        let endpoint = text.rsplit_once(':').filter(|_| !text.contains('*')).and_then(|(host, port)| {
            Some(Self { host: Host::parse(host).ok()?, port: port.parse().ok().filter(|port| *port != 0)? })
        });
        endpoint.ok_or_else(|| "expected HOST:PORT, such as cache.internal:6379 or [::1]:6379".into())
    }

    fn show(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

macro_rules! spelled_as_settings {
    ($($type:ty),+) => {$(
        impl FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                Self::parse(text, Path::new(""))
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.show())
            }
        }
    )+};
}
spelled_as_settings!(DirGrant, Origin, Endpoint, WakeSource, Rate);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn allows(origin: &str, url: &str) -> bool {
        origin.parse::<Origin>().unwrap().allows(&url.parse().unwrap())
    }

    #[test]
    fn an_origin_is_a_scheme_a_host_and_a_port() {
        assert!(allows("https://Example.com/", "https://example.COM:443/a?b"));
        assert!(allows("https://*.example.com", "https://a.b.example.com/"));
        for url in [
            "http://a.example.com",
            "https://a.example.com:444",
            "https://example.com",
            "https://aexample.com",
            "https://a.example.com@other.test",
            "https://a.example.com.other.test",
        ] {
            assert!(!allows("https://*.example.com", url), "{url}");
        }
    }

    #[test]
    fn refuses_origins_that_would_not_mean_what_they_say() {
        for text in [
            "example.com",
            "https://example.com/api",
            "https://*",
            "https://a.*.com",
            "ftp://a.com",
            "https://u:p@a.com",
            "http://*.127.0.0.1",
        ] {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_folder_is_read_only_unless_it_says_rw() {
        let shown = ["a", "a::rw", "a::/b", "a::/b::rw", "rw"].map(|text| text.parse::<DirGrant>().unwrap().show());
        assert_eq!(shown, ["a::a", "a::a::rw", "a::/b", "a::/b::rw", "rw::rw"]);
        assert!("a::/b::wr".parse::<DirGrant>().is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn whatever_parses_reads_back_the_same(text in r"(https?://)?(\*\.)?[a-cA-C.:\[\]0-9*é]{0,12}(:[0-9]{1,5})?") {
            if let Ok(origin) = text.parse::<Origin>() {
                prop_assert_eq!(origin.show().parse(), Ok(origin));
            }
            if let Ok(endpoint) = text.parse::<Endpoint>() {
                prop_assert_eq!(endpoint.show().parse(), Ok(endpoint));
            }
        }
    }
}
