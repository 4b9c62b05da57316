//! What has been said of a loop's calls, so that it is not said in every iteration.

use std::collections::HashSet;

use parking_lot::Mutex;

/// A plugin can be denied without end, so only this many different complaints are logged.
const MAX_COMPLAINTS: usize = 100;

/// The complaints about the latest version that had any.
#[derive(Default)]
pub struct Complaints(Mutex<(u64, HashSet<String>)>);

impl Complaints {
    /// Says whether it was added, and so should be logged.
    pub fn add(&self, version: u64, message: &str) -> bool {
        let (latest, made) = &mut *self.0.lock();
        if version > *latest {
            *latest = version;
            made.clear();
        }
        made.len() < MAX_COMPLAINTS && made.insert(message.to_owned())
    }
}
