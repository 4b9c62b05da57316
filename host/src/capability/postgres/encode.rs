//! A plugin's values as parameters, in Postgres's text form.

use postgres_types::Type;

use super::timestamp;
use super::wit::{Scalar, Value};
use crate::postgres::Param;

pub fn param(value: Value) -> Param {
    let (type_oid, text) = match value {
        Value::Null => (0, None),
        Value::Scalar(scalar) => (type_of(&scalar).map_or(0, |known| known.oid()), Some(text(scalar))),
        Value::Array(items) => (0, Some(array(items))),
    };
    Param { type_oid, text }
}

/// The type that a literal of this value would have.
fn type_of(scalar: &Scalar) -> Option<Type> {
    Some(match scalar {
        Scalar::Text(_) => return None,
        Scalar::Boolean(_) => Type::BOOL,
        Scalar::Integer(number) if i32::try_from(*number).is_ok() => Type::INT4,
        Scalar::Integer(_) => Type::INT8,
        Scalar::Float(_) => Type::FLOAT8,
        Scalar::Numeric(_) => Type::NUMERIC,
        Scalar::Bytes(_) => Type::BYTEA,
        Scalar::Uuid(_) => Type::UUID,
        Scalar::Timestamptz(_) => Type::TIMESTAMPTZ,
        Scalar::Timestamp(_) => Type::TIMESTAMP,
        Scalar::Json(_) => Type::JSONB,
    })
}

fn text(scalar: Scalar) -> String {
    match scalar {
        Scalar::Boolean(value) => value.to_string(),
        Scalar::Integer(number) => number.to_string(),
        Scalar::Float(number) => format!("{number:?}"),
        Scalar::Numeric(text) | Scalar::Text(text) | Scalar::Uuid(text) | Scalar::Json(text) => text,
        Scalar::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)),
        Scalar::Timestamptz(micros) | Scalar::Timestamp(micros) => timestamp::format(micros),
    }
}

pub fn array(items: Vec<Option<Scalar>>) -> String {
    let quote = |scalar| format!("\"{}\"", text(scalar).replace('\\', "\\\\").replace('"', "\\\""));
    format!("{{{}}}", items.into_iter().map(|item| item.map_or("NULL".into(), quote)).collect::<Vec<_>>().join(","))
}
