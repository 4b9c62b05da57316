//! Finds the built-in type that an array of a user's own type can be read as. The server does so itself for a domain.

use std::collections::HashMap;

use postgres_protocol::Oid;

use super::{Reply, Statement};

const FIRST_USER_OID: Oid = 16384;
const MAX_KNOWN: usize = 10_000;

/// For each type, goes down through one array and any domains. 25 is `text`, and 1009 an array of it.
const LOOK_UP: &str = "with recursive walk (start, type, is_array, depth) as (
        select type, type, false, 0 from unnest($1::oid[]) as given (type)
        union all
        select start, case typtype when 'd' then typbasetype else typelem end, is_array or typtype <> 'd', depth + 1
        from walk join pg_type on oid = type
        where oid >= 16384 and (typtype = 'd' or (typcategory = 'A' and typelem <> 0 and not is_array)))
    select distinct on (start) start,
        case when not is_array or typdelim <> ',' then 25 when oid >= 16384 or typarray = 0 then 1009 else typarray end
    from walk left join pg_type on oid = type order by start, depth desc";

#[derive(Default)]
pub struct UserTypes(HashMap<Oid, Oid>);

impl UserTypes {
    /// What to ask the server, if the reply has types that are new.
    pub fn question(&mut self, reply: &Reply) -> Option<Statement> {
        if self.0.len() > MAX_KNOWN {
            self.0.clear();
        }
        let types = reply.columns.iter().map(|column| column.type_oid);
        let new: Vec<_> = types
            .filter(|oid| *oid >= FIRST_USER_OID && !self.0.contains_key(oid))
            .map(|oid| oid.to_string())
            .collect();
        (!new.is_empty()).then(|| Statement::new(LOOK_UP, [format!("{{{}}}", new.join(","))]))
    }

    pub fn learn(&mut self, answer: &Reply) {
        let oid = |row, column| answer.text(row, column)?.parse::<Oid>().ok();
        self.0.extend((0..answer.rows.len()).filter_map(|row| oid(row, 0).zip(oid(row, 1))));
    }

    pub fn translate(&self, reply: &mut Reply) {
        for column in reply.columns.iter_mut().filter(|column| column.type_oid >= FIRST_USER_OID) {
            column.type_oid = self.0.get(&column.type_oid).copied().unwrap_or(column.type_oid);
        }
    }
}
