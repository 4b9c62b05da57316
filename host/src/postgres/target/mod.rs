//! What a connection string means, which is what it means to libpq.

mod files;
mod keywords;
mod parameters;
mod text;
mod tls;

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Context, ensure};
use socket2::TcpKeepalive;

use self::parameters::Parameters;
pub use self::tls::{SslMode, Tls};
use crate::tls::Trust;

const SOCKET_FOLDER: &str = "/var/run/postgresql";
/// Where libpq would wait for ever.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

pub struct Target {
    pub hosts: Vec<Host>,
    pub is_shuffled: bool,
    pub user: String,
    pub dbname: String,
    pub application_name: Option<String>,
    /// More for the startup message.
    pub startup: Vec<(&'static str, String)>,
    pub role: Role,
    pub tls: Tls,
    pub channel_binding: ChannelBinding,
    /// The ways in which the server may ask the client to log in.
    pub methods: Vec<&'static str>,
    pub connect_timeout: Duration,
    pub keepalive: Option<TcpKeepalive>,
    pub tcp_user_timeout: Option<Duration>,
}

#[derive(Clone)]
pub struct Host {
    /// A name, an address or a socket's folder. It is empty if there is only `address`.
    pub name: String,
    pub address: Option<IpAddr>,
    pub port: u16,
    /// Or why there is none.
    pub password: Result<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

const ROLES: [(&str, Role); 6] = [
    ("any", Role::Any),
    ("read-write", Role::ReadWrite),
    ("read-only", Role::ReadOnly),
    ("primary", Role::Primary),
    ("standby", Role::Standby),
    ("prefer-standby", Role::PreferStandby),
];
const BINDINGS: [(&str, ChannelBinding); 3] =
    [("disable", ChannelBinding::Disable), ("prefer", ChannelBinding::Prefer), ("require", ChannelBinding::Require)];

impl Target {
    /// It reads files. Errors never quote the string, which may hold a password.
    pub fn parse(text: &str, ca_file: &Trust) -> anyhow::Result<Self> {
        let mut given = Parameters::gather(text)?;
        given.allow_only("client_encoding", &["UTF8", "UTF-8", "unicode", "auto"])?;
        given.allow_only("replication", &["false", "off", "no", "0"])?;
        given.allow_only("gssencmode", &["disable", "prefer"])?;
        given.allow_only("gssdelegation", &["0"])?;
        given.allow_only("min_protocol_version", &["3.0"])?;
        given.allow_only("max_protocol_version", &["3.0", "3.2", "latest"])?;

        let user = given.text("user").or_else(|| whoami::username().ok()).context("it names no user; add one")?;
        let dbname = given.text("dbname").unwrap_or_else(|| user.clone());
        let variables =
            [("timezone", "PGTZ"), ("datestyle", "PGDATESTYLE"), ("geqo", "PGGEQO")].map(|(setting, name)| {
                Some((setting, std::env::var(name).ok().filter(|value| !value.eq_ignore_ascii_case("default"))?))
            });
        let options = given.text("options").map(|options| ("options", options));
        let seconds =
            |seconds: i32| u64::try_from(seconds).ok().filter(|seconds| *seconds > 0).map(Duration::from_secs);
        let target = Self {
            hosts: hosts(&mut given, &dbname, &user)?,
            is_shuffled: given.choice("load_balance_hosts", &[("disable", false), ("random", true)])? == Some(true),
            user,
            dbname,
            application_name: given.text("application_name").or(given.text("fallback_application_name")),
            startup: variables.into_iter().chain([options]).flatten().collect(),
            role: given.choice("target_session_attrs", &ROLES)?.unwrap_or(Role::Any),
            tls: Tls::take(&mut given, ca_file)?,
            channel_binding: given.choice("channel_binding", &BINDINGS)?.unwrap_or(ChannelBinding::Prefer),
            methods: methods(&given.list("require_auth"))?,
            connect_timeout: given
                .number("connect_timeout")?
                .map_or(Some(CONNECT_TIMEOUT), seconds)
                .unwrap_or(Duration::MAX),
            keepalive: keepalive(&mut given)?,
            tcp_user_timeout: given
                .number::<u32>("tcp_user_timeout")?
                .map(|millis| Duration::from_millis(millis.into())),
        };
        given.finish()?;
        Ok(target)
    }
}

fn hosts(given: &mut Parameters, dbname: &str, user: &str) -> anyhow::Result<Vec<Host>> {
    let (names, addresses, ports) = (given.list("host"), given.list("hostaddr"), given.list("port"));
    let count = names.len().max(addresses.len()).max(1);
    ensure!(
        [&names, &addresses].iter().all(|list| [0, count].contains(&list.len())),
        "give one hostaddr for each host"
    );
    ensure!([0, 1, count].contains(&ports.len()), "give one port, or one for each host");
    let (password, passfile) = (given.text("password"), given.text("passfile"));
    let host = |index: usize| {
        let item = |list: &[String], index: usize| list.get(index).filter(|item| !item.is_empty()).cloned();
        let (name, address) = (item(&names, index), item(&addresses, index));
        let port = item(&ports, if ports.len() == 1 { 0 } else { index });
        let port = port
            .map_or(Ok(5432), |port| port.trim().parse().map(NonZeroU16::get))
            .ok()
            .context("a port must be a number from 1 to 65535; percent-encode special characters in the password")?;
        let known_as =
            name.as_deref().or(address.as_deref()).filter(|name| *name != SOCKET_FOLDER).unwrap_or("localhost");
        let from_file = || files::password(passfile.as_deref(), [known_as, &port.to_string(), dbname, user]);
        Ok(Host {
            password: password.clone().map_or_else(from_file, Ok).map_err(|why| format!("{why:#}")),
            name: name.unwrap_or_else(|| if address.is_some() { String::new() } else { SOCKET_FOLDER.into() }),
            address: address
                .map(|address| address.parse())
                .transpose()
                .context("hostaddr must be a numeric address")?,
            port,
        })
    };
    (0..count).map(host).collect()
}

/// `require_auth` lists either the methods to allow or, each after a `!`, those to refuse.
fn methods(list: &[String]) -> anyhow::Result<Vec<&'static str>> {
    let refuses = list.iter().all(|item| item.starts_with('!'));
    let names: Vec<_> = list.iter().map(|item| &item[usize::from(refuses)..]).collect();
    ensure!(
        names.iter().all(|name| METHODS.contains(name)),
        "require_auth takes some of {}, with a ! before each or before none",
        METHODS.join(", ")
    );
    Ok(METHODS.into_iter().filter(|method| names.contains(method) != refuses).collect())
}

/// By default a server that has gone is noticed in a minute, where the system would take two hours.
fn keepalive(given: &mut Parameters) -> anyhow::Result<Option<TcpKeepalive>> {
    let is_on = given.number::<i32>("keepalives")? != Some(0);
    let mut number =
        |keyword, default| anyhow::Ok(given.number::<u16>(keyword)?.filter(|number| *number > 0).unwrap_or(default));
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(number("keepalives_idle", 30)?.into()))
        .with_interval(Duration::from_secs(number("keepalives_interval", 10)?.into()))
        .with_retries(number("keepalives_count", 3)?.into());
    Ok(is_on.then_some(keepalive))
}

impl Role {
    pub fn suits(self, is_standby: bool, is_read_only: bool) -> bool {
        match self {
            Self::Any => true,
            Self::ReadWrite => !is_read_only,
            Self::ReadOnly => is_read_only,
            Self::Primary => !is_standby,
            Self::Standby | Self::PreferStandby => is_standby,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_url_panics_or_is_quoted(url in r"(postgres://)?[:@/,?a-zé0-9%]{0,6}hunter2[:@/,?=&a-z0-9\[\]%]{0,12}") {
            let error = Target::parse(&url, &Trust::default()).err().map(|error| format!("{error:#}"));
            prop_assert!(!error.unwrap_or_default().contains("hunter2"));
        }
    }
}
