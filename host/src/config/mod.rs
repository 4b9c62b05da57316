//! Settings. Each is declared once, and is a flag, a TOML key, a line of help and a row of the manual.

mod declare;
pub mod file;
mod grants;
mod host;
mod per_loop;
pub mod reference;
mod secret;
mod source;
mod value;

pub use declare::Setting;
pub use grants::{DirGrant, Endpoint, Origin};
pub use host::{HostSettings, LogFormat, TrustedKey};
pub use per_loop::{Instance, LoopSettings, OnGiveUp, Share, Urgency};
pub use secret::Secret;
pub use source::Source;
pub use value::{Input, Shape, Size};

/// Everything that a host runs.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub host: HostSettings,
    pub loops: Vec<LoopConfig>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LoopConfig {
    pub source: Source,
    pub settings: LoopSettings,
}
