//! The sinks of events, and other ways in which the outside learns how loops are doing.

mod feed;
mod heartbeat;
mod liveness;
mod log;
pub mod systemd;
mod tail;
mod trace;

pub use self::feed::Feed;
pub use self::heartbeat::Heartbeat;
pub use self::liveness::Liveness;
pub use self::log::Log;
pub use self::log::format::Style;
pub use self::tail::{Line, Tail};
pub use self::trace::Tracing;
