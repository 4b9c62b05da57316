//! Tells a database that is away from one that a loop is set up or written to misuse.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Target;

/// The databases that this process has logged in to. Only those can be away; any other may not exist.
static REACHED: Mutex<BTreeMap<String, Arc<ReachedDatabase>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct ReachedDatabase {
    was_writable: AtomicBool,
}

/// No server of a URL is the reader or the writer that it asks for, as during a failover.
#[derive(Debug, thiserror::Error)]
#[error("no server matches target_session_attrs")]
pub struct WrongRole;

impl ReachedDatabase {
    pub fn note(target: &Target) -> Arc<Self> {
        REACHED.lock().entry(identity(target)).or_default().clone()
    }

    pub fn includes(target: &Target) -> bool {
        REACHED.lock().contains_key(&identity(target))
    }

    pub fn note_writable(&self) {
        if !self.was_writable() {
            self.was_writable.store(true, Relaxed);
        }
    }

    pub fn was_writable(&self) -> bool {
        self.was_writable.load(Relaxed)
    }
}

fn identity(target: &Target) -> String {
    let hosts: Vec<_> = target.hosts.iter().map(|host| (&host.name, host.address, host.port)).collect();
    format!("{:?}", (hosts, &target.dbname))
}

/// Whether a server that ends or refuses a session with this error is away, and not refusing this client.
pub fn ends_session_for_all(code: &str, message: &str) -> bool {
    // PgBouncer has the one code 08P01 for its own troubles and for its clients' mistakes.
    const CLIENTS_MISTAKES: [&str; 6] = ["authentication", "password", "no such", "not allowed", "unsupported", "idle"];
    match code {
        "57P01" | "57P02" | "57P03" => true,
        "08P01" => !CLIENTS_MISTAKES.iter().any(|mistake| message.contains(mistake)),
        _ => code.starts_with("08") || code.starts_with("53"),
    }
}

/// Whether an attempt to connect failed because the server is away.
pub fn is_away(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        if let Some(super::Error::Server(said)) = cause.downcast_ref() {
            return ends_session_for_all(&said.code, &said.message);
        }
        if let Some(error) = cause.downcast_ref::<io::Error>() {
            // These are how TLS and the protocol refuse, and how a socket's permissions do.
            return !matches!(
                error.kind(),
                ErrorKind::InvalidData | ErrorKind::InvalidInput | ErrorKind::PermissionDenied
            );
        }
        cause.is::<WrongRole>() || cause.downcast_ref::<super::Error>().is_some_and(|error| error.outage().is_some())
    })
}
