//! Pooled Postgres connections, for plugins' queries and for shared state.
//!
//! They speak through the `postgres-protocol` codec. The client of `tokio-postgres` will not do for SQL that a plugin
//! wrote: it hides the transaction status, buffers a row of any size, and looks up user-defined types with named
//! statements, which PgBouncer cannot route. Nor does it read connection strings as libpq does.

mod allowance;
mod connect;
mod connection;
mod error;
mod login;
mod orphans;
mod outage;
mod pool;
mod session;
mod statement;
mod target;
mod types;

pub use allowance::{Allowance, HeldBytes};
pub use connection::Connection;
pub use error::{Error, ServerError};
pub use pool::{Pool, Pooled};
pub use session::Purpose;
#[cfg(fuzzing)]
pub use statement::Column;
pub use statement::{CELL_OVERHEAD, MAX_RESULT_BYTES, Param, Reply, Statement};
pub use target::Target;

/// PL/pgSQL that takes back what default privileges gave others on tables that this transaction has just made.
pub const KEEP_NEW_TABLES_PRIVATE: &str = "declare given record; begin
    for given in select distinct class.oid::regclass as name, grantee from pg_class as class, aclexplode(relacl)
        where relname ~ '^wasm_iterate_' and grantee <> relowner
            and class.xmin::text::bigint = txid_current() % 4294967296
    loop
        execute format('revoke all on %s from %s', given.name,
            case given.grantee when 0 then 'public' else given.grantee::regrole::text end);
    end loop;
end;";

/// The `application_name` of a loop's connections, which Postgres would cut to 63 bytes of ASCII.
pub fn application_name(loop_name: &str) -> String {
    let name = format!("wasm-iterate/{loop_name}");
    if name.len() <= 63 && name.is_ascii() {
        return name;
    }
    let start: String = name.chars().filter(char::is_ascii).take(54).collect();
    format!("{start}~{}", hex::encode(&crate::digest::sha256(&[name.as_bytes()])[..4]))
}
