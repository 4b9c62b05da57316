//! Notes what an iteration takes in, and keeps it as a scenario if the iteration fails.

mod credentials;
mod folder;
mod placeholders;
mod recorder;
mod redact;
mod retention;
mod save;
mod secrets;
mod snapshot;
mod state;

pub use self::credentials::without_credentials;
pub use self::folder::RecordingFolder;
pub use self::placeholders::Placeholders;
pub use self::recorder::{MAX_BYTES, Note, Recorder};
pub use self::retention::is_recording_of;
pub use self::save::FailedIteration;
pub use self::secrets::placeholders_for;
pub use self::snapshot::snapshot;
