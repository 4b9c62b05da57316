//! Settings. Each is declared once, and is a flag, a TOML key, a line of help and a row of the manual.

mod declare;
#[cfg(feature = "cli")]
pub mod file;
mod grants;
mod headers;
mod host;
mod per_loop;
#[cfg(feature = "cli")]
pub mod reference;
mod secret;
#[cfg(feature = "plugins")]
mod source;
#[cfg(feature = "plugins")]
pub mod toml_text;
mod value;
mod wake;

pub use declare::Setting;
pub use grants::{DirGrant, Endpoint, Origin};
pub use headers::HttpHeaders;
pub use host::{FleetServer, HostSettings, LogFormat, TrustedKey};
pub use per_loop::{Instance, LoopSettings, OnGiveUp, Share, Urgency};
pub use secret::Secret;
#[cfg(feature = "plugins")]
pub use source::Source;
pub use value::{Input, Scalar, Shape, Size};
pub use wake::WakeSource;

/// Everything that a host runs.
#[cfg(feature = "plugins")]
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub host: HostSettings,
    pub loops: Vec<LoopConfig>,
}

#[cfg(feature = "plugins")]
#[derive(Clone, Debug, PartialEq)]
pub struct LoopConfig {
    pub source: Source,
    pub settings: LoopSettings,
}
