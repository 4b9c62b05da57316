//! What the host's own tables have in common.

use super::statement::Statement;

/// An expression that keeps its transaction from being less durable than we promise.
pub const DURABLY: &str =
    "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)";

/// Runs `definitions` in one host at a time, and takes back what default privileges gave others on the new tables.
pub fn create_tables(definitions: &str) -> Statement {
    let block = format!(
        "do $$ declare given record; begin
            perform pg_advisory_xact_lock(hashtext('wasm-iterate tables'));
            {definitions};
            for given in
                select distinct class.oid::regclass as name, grantee from pg_class as class, aclexplode(relacl)
                where relname ~ '^wasm_iterate_' and grantee <> relowner
                    and class.xmin::text::bigint = txid_current() % 4294967296
            loop
                execute format('revoke all on %s from %s', given.name,
                    case given.grantee when 0 then 'public' else given.grantee::regrole::text end);
            end loop;
        end $$"
    );
    Statement::new(&block, [])
}
