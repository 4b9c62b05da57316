//! A statement and its reply, as they go into a recording.

use std::sync::Arc;

use postgres_types::Type;

use crate::postgres::{CELL_OVERHEAD, Error, Reply, Row, Statement};
use crate::recording::{Note, Recorder};
use crate::scenario::{Cell, QueryAnswer, QueryFault};

pub struct NotedQuery(Note<QueryAnswer>);

/// An answer that has only the question.
pub fn question(statement: &Statement) -> QueryAnswer {
    let params = statement.params.iter().map(|param| Cell::new(param.text.clone().map(Into::into)));
    QueryAnswer { sql: statement.sql.clone(), params: Some(params.collect()), ..QueryAnswer::default() }
}

impl NotedQuery {
    pub fn open(recorder: &Arc<Recorder>, statement: &Statement) -> Option<Self> {
        let call = || QueryAnswer { fault: Some(QueryFault::Silence), ..question(statement) };
        recorder.open(|scenario| &mut scenario.query, statement.size(), call).map(Self)
    }

    pub fn answered(&self, outcome: &Result<Reply, Error>) {
        let cells = outcome.iter().flat_map(|reply| reply.rows.iter()).flat_map(Row::cells);
        let (after, bytes) = (self.0.waited(), cells.map(|cell| CELL_OVERHEAD + cell.map_or(0, <[u8]>::len)).sum());
        self.0.update(bytes, |call| {
            call.after = after;
            call.fault = None;
            match outcome {
                Ok(reply) => note_reply(call, reply),
                Err(error) => note_error(call, error),
            }
        });
    }
}

fn note_reply(call: &mut QueryAnswer, reply: &Reply) {
    let type_name = |oid| Type::from_oid(oid).unwrap_or(Type::TEXT).name().to_owned();
    call.columns = reply.columns.iter().map(|column| column.name.clone()).collect();
    call.types = reply.columns.iter().map(|column| type_name(column.type_oid)).collect();
    call.rows = reply.rows.to_cells(Cell::new);
    call.count = Some(reply.count).filter(|count| reply.rows.is_empty() || *count != reply.rows.len() as u64);
}

fn note_error(call: &mut QueryAnswer, error: &Error) {
    let (fault, message) = match error {
        Error::Server(error) => {
            call.sqlstate = Some(error.code.clone());
            call.detail = error.detail.clone();
            call.hint = error.hint.clone();
            call.constraint = error.constraint.clone();
            (error.is_outage.then_some(QueryFault::Unavailable), &error.message)
        }
        Error::Unavailable { why, is_outage: true } => (Some(QueryFault::Unavailable), why),
        Error::Unavailable { why, is_outage: false } => (Some(QueryFault::Refused), why),
        Error::TooLarge(why) => (Some(QueryFault::TooLarge), why),
        Error::Invalid(why) => (Some(QueryFault::Other), why),
    };
    call.fault = fault;
    call.message = Some(message.clone());
}
