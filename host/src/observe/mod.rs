//! The sinks of events, and other ways in which the outside learns how loops are doing.

#[cfg(feature = "cli")]
mod feed;
mod format;
mod heartbeat;
#[cfg(feature = "cli")]
mod liveness;
#[cfg(feature = "cli")]
mod log;
mod notices;
#[cfg(feature = "cli")]
pub mod systemd;
mod tail;
mod trace;

pub use self::format::Style;
pub use self::heartbeat::Heartbeat;
pub use self::notices::{Notice, NoticeLog, Notices};
pub use self::tail::{Line, Tail};
pub use self::trace::Tracing;
#[cfg(feature = "cli")]
pub use self::{feed::Feed, liveness::Liveness, log::Log};
