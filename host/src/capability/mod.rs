//! What a plugin can reach. Each capability is one file or folder that implements `unit::Capability`, and one line in
//! `all.rs`.

mod all;
mod awaited;
pub mod bindings;
mod clocks;
mod complaints;
mod env;
mod files;
mod grants;
mod host;
mod http;
mod inputs;
mod instance;
mod limits;
mod output;
mod polling;
mod postgres;
mod preview1;
mod private_folders;
mod random;
mod record;
mod sandbox;
mod scope;
mod state;
mod tcp;
mod telemetry;
mod unit;

pub use self::all::{GRANT_SETTINGS, denied_imports};
pub use self::grants::Grants;
pub use self::instance::InstanceContext;
pub use self::limits::{LimitExceeded, MAX_HANDLES, MAX_HOST_CALL_BYTES, MAX_TABLE_ELEMENTS};
#[cfg(fuzzing)]
pub use self::postgres::decode::rows as decode_rows;
pub use self::private_folders::PrivateFolders;
pub use self::sandbox::{OFFERED, Sandbox, link, link_preview1};
