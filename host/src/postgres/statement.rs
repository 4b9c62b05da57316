//! A statement, and its reply.

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use postgres_protocol::{IsNull, Oid};

use super::{Error, HeldBytes, Rows};

pub const MAX_RESULT_BYTES: usize = 32 << 20;
/// What a cell is taken to cost beside its text, so that a flood of NULLs is capped too.
pub const CELL_OVERHEAD: usize = 32;

pub struct Statement {
    pub sql: String,
    pub params: Vec<Param>,
    pub keep_rows: bool,
    /// What it takes of an allowance, which its result then draws on too.
    pub held: HeldBytes,
}

/// A parameter in text form. Type 0 leaves the type to the server.
pub struct Param {
    pub type_oid: Oid,
    pub text: Option<String>,
}

#[derive(Default)]
pub struct Reply {
    pub columns: Vec<Column>,
    pub rows: Rows,
    /// Such as `UPDATE 3`.
    pub tag: String,
    /// Rows affected or returned.
    pub count: u64,
    pub held: HeldBytes,
}

pub struct Column {
    pub name: String,
    pub type_oid: Oid,
}

impl Reply {
    /// A cell that is there, and is not NULL.
    pub fn text(&self, row: usize, column: usize) -> Option<&str> {
        str::from_utf8(self.rows.get(row)?.get(column)?).ok()
    }
}

impl Statement {
    pub fn new(sql: &str, params: impl IntoIterator<Item = String>) -> Self {
        Self {
            sql: sql.to_owned(),
            params: params.into_iter().map(|text| Param { type_oid: 0, text: Some(text) }).collect(),
            keep_rows: true,
            held: HeldBytes::default(),
        }
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let params = self.params.iter().map(|param| CELL_OVERHEAD + param.text.as_ref().map_or(0, String::len));
        self.sql.len() + params.sum::<usize>()
    }

    pub(super) fn mentions_read_only(&self) -> bool {
        let sql = self.sql.to_ascii_lowercase();
        sql.contains("read only") || sql.contains("read_only")
    }

    /// Whether it may pass values, and can share a transaction with a statement before it, as `vacuum` cannot.
    pub(super) fn is_query(&self) -> bool {
        let word = super::first_word(&self.sql);
        ["select", "with", "insert", "update", "delete", "merge", "values", "table", "fetch", "execute"]
            .iter()
            .any(|verb| verb.eq_ignore_ascii_case(word))
    }

    pub(super) fn encode(&self, out: &mut BytesMut) -> Result<(), Error> {
        let invalid = || Error::Invalid("the statement holds a NUL character, or has too many parameters".into());
        let write = |param: &Param, out: &mut BytesMut| {
            out.extend_from_slice(param.text.as_deref().unwrap_or_default().as_bytes());
            Ok(if param.text.is_some() { IsNull::No } else { IsNull::Yes })
        };
        frontend::parse("", &self.sql, self.params.iter().map(|param| param.type_oid), out).map_err(|_| invalid())?;
        frontend::bind("", "", [], &self.params, write, [], out).map_err(|_| invalid())?;
        frontend::describe(b'P', "", out)?;
        frontend::execute("", 0, out)?;
        Ok(())
    }
}
