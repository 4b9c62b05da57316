//! A statement under way, as status, a recording and a trace see it.

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::trace::SpanKind;

use super::noted::NotedQuery;
use crate::capability::InstanceContext;
use crate::capability::awaited::{Awaited, Wait};
use crate::clock::Moment;
use crate::postgres::{Error, Reply, Statement};
use crate::traces::{CallSpan, statement_attributes};

/// Enough that a secret at the end of what is shown is still found whole.
const KEPT_BYTES: usize = 4096;

pub struct Observed {
    _wait: Wait,
    noted: Option<NotedQuery>,
    span: Option<Box<CallSpan>>,
}

impl Observed {
    pub fn begin(instance: &Arc<InstanceContext>, statement: &Statement) -> Self {
        let sql = &statement.sql[..statement.sql.floor_char_boundary(KEPT_BYTES)];
        Self {
            _wait: instance.begin_wait(Moment::now(), Awaited::Statement(sql.into())),
            noted: instance.inputs.recorder().and_then(|recorder| NotedQuery::open(recorder, statement)),
            span: instance.begin_span(SpanKind::Client, || statement_attributes(sql)),
        }
    }

    pub fn end(self, outcome: &Result<Reply, Error>) {
        self.noted.iter().for_each(|noted| noted.answered(outcome));
        let Some(span) = self.span else { return };
        match outcome {
            Ok(_) => span.end(None, None),
            Err(Error::Server(error)) => {
                span.end(Some(KeyValue::new("db.response.status_code", error.code.clone())), Some(error.code.clone()));
            }
            Err(Error::Unavailable { .. }) => span.end(None, Some("unavailable".into())),
            Err(Error::TooLarge(_)) => span.end(None, Some("too-large".into())),
            Err(Error::Invalid(_)) => span.end(None, Some("invalid".into())),
        }
    }
}
