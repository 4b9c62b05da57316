//! What a Postgres URL says.

use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use tokio_postgres::Config;

use crate::tls::Trust;

/// A parsed URL. Its `sslmode` and `sslrootcert` are read here, as the driver knows only some of the modes.
pub struct Target {
    pub config: Config,
    pub ssl_mode: SslMode,
    pub trust: Trust,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Target {
    /// Errors never quote the URL, which may hold a password.
    pub fn parse(url: &str, trust: &Trust) -> anyhow::Result<Self> {
        let url = url.trim();
        ensure!(
            url.starts_with("postgres://") || url.starts_with("postgresql://"),
            "expected a URL such as postgres://USER:PASSWORD@HOST/DATABASE"
        );
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut ssl_mode, mut trust, mut others) = (SslMode::Prefer, trust.clone(), Vec::new());
        let mut own_root = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = url::form_urlencoded::parse(pair.as_bytes()).next().unwrap_or_default();
            match (&*key, &*value) {
                ("sslmode", "disable") => ssl_mode = SslMode::Disable,
                ("sslmode", "allow" | "prefer") => ssl_mode = SslMode::Prefer,
                ("sslmode", "require") => ssl_mode = SslMode::Require,
                ("sslmode", "verify-ca") => ssl_mode = SslMode::VerifyCa,
                ("sslmode", "verify-full") => ssl_mode = SslMode::VerifyFull,
                ("sslmode", _) => bail!("sslmode must be disable, prefer, require, verify-ca or verify-full"),
                ("sslrootcert", "system") => ssl_mode = SslMode::VerifyFull,
                ("sslrootcert", path) => (trust, own_root) = (Trust::new(Some(&PathBuf::from(path)))?, true),
                _ => others.push(pair),
            }
        }
        if own_root && ssl_mode == SslMode::Require {
            ssl_mode = SslMode::VerifyCa;
        }
        let config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|_| {
            anyhow!(
                "the URL is not valid; check its port and options, and percent-encode special characters in the \
                 password"
            )
        })?;
        ensure!(!config.get_hosts().is_empty(), "the URL names no host; for a socket, add ?host=/var/run/postgresql");
        Ok(Self { config, ssl_mode, trust })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn keeps_the_options_that_it_does_not_read() {
        let target =
            Target::parse("postgres://u:p@a:1,b:2/d?connect_timeout=3&sslmode=verify-full", &Trust::default()).unwrap();
        assert_eq!((target.ssl_mode, target.config.get_ports()), (SslMode::VerifyFull, &[1, 2][..]));
        assert_eq!(target.config.get_connect_timeout().unwrap().as_secs(), 3);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_url_panics_or_is_quoted(url in r"(postgres://)?[:@/,?a-zé0-9%]{0,6}hunter2[:@/,?=&a-z0-9\[\]%]{0,12}") {
            let error = Target::parse(&url, &Trust::default()).err().map(|error| format!("{error:#}"));
            prop_assert!(!error.unwrap_or_default().contains("hunter2"));
        }
    }
}
