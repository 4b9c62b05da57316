//! Sessions whose sockets this process has closed, and which a server that never heard of it may still keep.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

use super::connect::{Address, Server};

const MAX_FOR_A_SERVER: usize = 1000;

/// By server and role, since a role may end only its own sessions.
static ORPHANS: Mutex<BTreeMap<(Address, String), Orphans>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Orphans {
    names: VecDeque<String>,
    is_being_cleaned: bool,
}

/// It becomes an orphan when it is dropped.
pub struct Session {
    owner: (Address, String),
    /// Its process and when that started, which no other session shares.
    name: Option<String>,
}

/// Leave to keep connecting to a server until its orphans have been ended. One task has it at a time.
pub struct CleanupGuard((Address, String));

impl Session {
    pub fn new(server: &Server, name: String) -> Self {
        Self { owner: owner(server), name: Some(name) }
    }

    pub fn has_ended(mut self) {
        self.name = None;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(name) = self.name.take() else { return };
        let mut all = ORPHANS.lock();
        let names = &mut all.entry(self.owner.clone()).or_default().names;
        names.truncate(MAX_FOR_A_SERVER - 1);
        names.push_front(name);
    }
}

impl CleanupGuard {
    pub fn begin(server: &Server) -> Option<Self> {
        let was_being_cleaned =
            std::mem::replace(&mut ORPHANS.lock().entry(owner(server)).or_default().is_being_cleaned, true);
        (!was_being_cleaned).then(|| Self(owner(server)))
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        ORPHANS.lock().entry(self.0.clone()).or_default().is_being_cleaned = false;
    }
}

pub fn of(server: &Server) -> Vec<String> {
    ORPHANS.lock().get(&owner(server)).map_or_default(|orphans| orphans.names.iter().cloned().collect())
}

pub fn forget(server: &Server, ended: &[String]) {
    ORPHANS.lock().entry(owner(server)).and_modify(|orphans| orphans.names.retain(|name| !ended.contains(name)));
}

fn owner(server: &Server) -> (Address, String) {
    (server.address.clone(), server.target.user.clone())
}
