//! The settings of a whole host.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::declare::{settings, words};
use super::secret::Secret;
use super::value::{Scalar, Size};
use crate::event::Level;

settings! {
    /// The settings of a host. Each field has a builder method of the same name.
    ///
    /// Those about logs and compiling, `listen`, `keep-running` and `watch` concern the command-line host alone.
    pub struct HostSettings {
        /// Write logs for people (`text`), or as one JSON object a line (`json`).
        "log-format" "FORMAT" log_format: LogFormat = LogFormat::Text;
        /// Log events of this level and above.
        "log-level" "LEVEL" log_level: Level = Level::Info;
        /// Cut off whatever still runs this long after a drain begins. 0 waits without limit.
        "graceful-shutdown-timeout" "DURATION" graceful_shutdown_timeout: Duration = Duration::from_secs(10);
        /// Serve probes, metrics, the API and the page on this address. Port 0 picks a free one.
        "listen" "ADDRESS" listen: Option<SocketAddr> = None;
        /// Keep local state, the journal and the admin token here. It is made only when needed.
        "data-dir" "DIR" data_dir: Option<PathBuf> = None => "$STATE_DIRECTORY, or .wasm-iterate beside the TOML file or in the working folder";
        /// Keep state and the journal in SQLite in `data-dir` (`local`), or share them at a Postgres URL. Without
        /// `redis`, the hosts that share one are a fleet.
        "state-store" "local|URL" state_store: Option<Secret> = None => "local; none with redis";
        /// Stay up after every loop has finished.
        "keep-running" "BOOL" keep_running: bool = false;
        /// Keep compiled and pulled plugins here. It is safe to delete, and optional if unwritable.
        "cache-dir" "DIR" cache_dir: Option<PathBuf> = None => "wasm-iterate in $XDG_CACHE_HOME or ~/.cache";
        /// Refuse a plugin whose compilation takes more processor time than this, over all cores. 0 is off.
        "max-compile-time" "DURATION" max_compile_time: Duration = Duration::from_mins(5);
        /// Refuse a plugin whose compilation takes more memory than this.
        "max-compile-memory" "SIZE" max_compile_memory: Size = Size(4 << 30);
        /// Share limits, schedules and pauses with other hosts through this Redis.
        "redis" "URL" redis: Option<Secret> = None;
        /// Form one fleet with the hosts that have the same namespace, and the same Redis or Postgres.
        "namespace" "NAME" namespace: String = "wasm-iterate".into();
        /// Free a dead host's slots after this long.
        "lease" "DURATION" lease: Duration = Duration::from_secs(10);
        /// Limit each loop to its `fleet-share` of this many iterations at once.
        "fleet-capacity" "N" fleet_capacity: Option<NonZeroU32> = None;
        /// Compare loops with their budgets, and move their limits, this often.
        "throttle-window" "DURATION" throttle_window: Duration = Duration::from_mins(1);
        /// Reload when a plugin or the TOML file changes. SIGHUP always reloads.
        "watch" "BOOL" watch: bool = false;
        /// With `watch`, ask a registry whether a tag has moved this often.
        "registry-poll-interval" "DURATION" registry_poll_interval: Duration = Duration::from_secs(30);
        /// Load only plugins signed by one of these minisign public keys: a key, or the path of its file.
        "trusted-key" "KEY" trusted_key: Vec<TrustedKey> = Vec::new();
    }
}

impl HostSettings {
    /// The `data-dir` in force when none is set, for a host whose files are in `base`.
    pub(crate) fn default_data_dir(base: &Path) -> PathBuf {
        // systemd joins several state directories with colons.
        let from_systemd = std::env::var_os("STATE_DIRECTORY").and_then(|dirs| std::env::split_paths(&dirs).next());
        from_systemd.filter(|dir| !dir.as_os_str().is_empty()).unwrap_or_else(|| base.join(".wasm-iterate"))
    }

    pub(crate) fn data_path(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| Self::default_data_dir(Path::new("")))
    }

    /// Where the fleet meets, if other hosts can be in it.
    pub(crate) fn fleet_server(&self) -> Option<FleetServer> {
        let postgres = self.has_shared_store().then_some(FleetServer::Postgres);
        self.redis.as_ref().map(|_| FleetServer::Redis).or(postgres)
    }

    pub(crate) fn has_shared_store(&self) -> bool {
        self.state_store.is_some() && !self.has_local_state()
    }

    pub(crate) fn has_local_state(&self) -> bool {
        self.state_store.as_ref().map_or(self.redis.is_none(), |store| store.reveal().trim() == "local")
    }

    pub(crate) fn cache_path(&self) -> Option<PathBuf> {
        let xdg = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let users = xdg.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        self.cache_dir.clone().or_else(|| Some(users?.join("wasm-iterate")))
    }

    /// Values that cannot work, each with the key to mend.
    pub(crate) fn problems(&self) -> Vec<(&'static str, String)> {
        let sensible = Duration::from_millis(100)..=Duration::from_hours(24);
        let bad_namespace = self.namespace.is_empty() || self.namespace.contains(['{', '}', '\0']);
        let checks = [
            ("lease", !sensible.contains(&self.lease), "expected 100ms to 24h"),
            ("throttle-window", !sensible.contains(&self.throttle_window), "expected 100ms to 24h"),
            ("registry-poll-interval", !sensible.contains(&self.registry_poll_interval), "expected 100ms to 24h"),
            ("namespace", bad_namespace, "expected a name without braces"),
        ];
        checks.into_iter().filter(|check| check.1).map(|(key, _, fix)| (key, fix.to_owned())).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FleetServer {
    Redis,
    Postgres,
}

/// How the command-line host writes its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// For people.
    Text,
    /// One object a line.
    Json,
}
words!(LogFormat { "text" => Text, "json" => Json });
words!(Level { "trace" => Trace, "debug" => Debug, "info" => Info, "warn" => Warn, "error" => Error });

/// A minisign public key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrustedKey(pub(crate) minisign_verify::PublicKey);

impl std::str::FromStr for TrustedKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, Path::new(""))
    }
}

impl Scalar for TrustedKey {
    fn parse(text: &str, base: &Path) -> Result<Self, String> {
        use minisign_verify::PublicKey;
        let key = PublicKey::from_base64(text).or_else(|_| PublicKey::from_file(base.join(text)));
        key.map(Self).map_err(|_| "expected a minisign public key (RW…), or the path of its .pub file".into())
    }

    fn show(&self) -> String {
        "(a minisign key)".into()
    }
}

impl Scalar for SocketAddr {
    fn parse(text: &str, _: &Path) -> Result<Self, String> {
        let address = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
        address.ok_or_else(|| "expected an address and a port, such as 127.0.0.1:9464 or 0.0.0.0:9464".into())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}
