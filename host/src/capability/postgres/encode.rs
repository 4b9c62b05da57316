//! A plugin's values as parameters, in Postgres's text form.

use jiff::Timestamp;
use tokio_postgres::types::Type;

use super::wit::{Scalar, Value};
use crate::postgres::{Error, Param};

pub fn param(value: Value) -> Result<Param, Error> {
    let (type_oid, text) = match value {
        Value::Null => (0, None),
        Value::Scalar(scalar) => (type_of(&scalar).map_or(0, |known| known.oid()), Some(text(scalar)?)),
        Value::Array(items) => (0, Some(array(items)?)),
    };
    Ok(Param { type_oid, text })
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

fn text(scalar: Scalar) -> Result<String, Error> {
    Ok(match scalar {
        Scalar::Boolean(value) => value.to_string(),
        Scalar::Integer(number) => number.to_string(),
        Scalar::Float(number) => format!("{number:?}"),
        Scalar::Numeric(text) | Scalar::Text(text) | Scalar::Uuid(text) | Scalar::Json(text) => text,
        Scalar::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)),
        Scalar::Timestamptz(i64::MAX) | Scalar::Timestamp(i64::MAX) => "infinity".into(),
        Scalar::Timestamptz(i64::MIN) | Scalar::Timestamp(i64::MIN) => "-infinity".into(),
        // Postgres ignores the Z where it wants no zone.
        Scalar::Timestamptz(micros) | Scalar::Timestamp(micros) => Timestamp::from_microsecond(micros)
            .map_err(|_| Error::Invalid("a timestamp is beyond the year 9999; pass it as text".into()))?
            .to_string(),
    })
}

pub fn array(items: Vec<Option<Scalar>>) -> Result<String, Error> {
    let quote = |item: Option<Scalar>| match item {
        None => Ok("NULL".to_owned()),
        Some(scalar) => Ok(format!("\"{}\"", text(scalar)?.replace('\\', "\\\\").replace('"', "\\\""))),
    };
    Ok(format!("{{{}}}", items.into_iter().map(quote).collect::<Result<Vec<_>, Error>>()?.join(",")))
}
