//! Conversions between Rust's types and Postgres's.

use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;

use super::{Scalar, Value};

/// What can be a parameter.
///
/// | Rust | Postgres |
/// |---|---|
/// | `bool`, `i16`, `i32`, `i64`, `u32`, `f32`, `f64` | their like |
/// | `&str`, `String` | whatever type the statement needs: text, `uuid`, an enum, an `interval`… |
/// | `&[u8]`, `Vec<u8>` | `bytea` |
/// | [`Numeric`] | `numeric` |
/// | `SystemTime` | `timestamptz` |
/// | `serde_json::Value` | `jsonb` |
/// | `Option<T>` | NULL or `T` |
/// | `&[T]`, `Vec<T>` | an array of one dimension |
pub trait ToValue {
    /// The value to send.
    fn to_value(&self) -> Value;
}

/// What a cell can be read as: the owned types of [`ToValue`], and [`Json`]. A `String` also takes
/// `numeric`, `uuid` and JSON, and a `SystemTime` takes a `timestamp` to be in UTC.
pub trait FromValue: Sized {
    /// `None` if the value does not fit.
    fn from_value(value: &Value) -> Option<Self>;
}

/// A `numeric` in decimal notation, with no digit lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Numeric(pub String);

/// Reads a `json` or `jsonb` cell into a type of your own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Json<T>(pub T);

macro_rules! scalars {
    ($($type:ty: |$this:ident| $to:expr, $from:pat => $convert:expr;)+) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value {
                let $this = self;
                Value::Scalar($to)
            }
        }

        impl FromValue for $type {
            fn from_value(value: &Value) -> Option<Self> {
                match value {
                    Value::Scalar($from) => $convert,
                    _ => None,
                }
            }
        }
    )+};
}

scalars! {
    bool: |this| Scalar::Boolean(*this), Scalar::Boolean(value) => Some(*value);
    i16: |this| Scalar::Integer((*this).into()), Scalar::Integer(value) => (*value).try_into().ok();
    i32: |this| Scalar::Integer((*this).into()), Scalar::Integer(value) => (*value).try_into().ok();
    u32: |this| Scalar::Integer((*this).into()), Scalar::Integer(value) => (*value).try_into().ok();
    i64: |this| Scalar::Integer(*this), Scalar::Integer(value) => Some(*value);
    f32: |this| Scalar::Float((*this).into()), Scalar::Float(value) => Some(*value as f32);
    f64: |this| Scalar::Float(*this), Scalar::Float(value) => Some(*value);
    String: |this| Scalar::Text(this.clone()),
        Scalar::Text(text) | Scalar::Numeric(text) | Scalar::Uuid(text) | Scalar::Json(text) => Some(text.clone());
    Vec<u8>: |this| Scalar::Bytes(this.clone()), Scalar::Bytes(bytes) => Some(bytes.clone());
    Numeric: |this| Scalar::Numeric(this.0.clone()), Scalar::Numeric(text) => Some(Self(text.clone()));
    SystemTime: |this| Scalar::Timestamptz(to_micros(*this)),
        Scalar::Timestamptz(micros) | Scalar::Timestamp(micros) => from_micros(*micros);
    serde_json::Value: |this| Scalar::Json(this.to_string()), Scalar::Json(text) => serde_json::from_str(text).ok();
}

fn to_micros(time: SystemTime) -> i64 {
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_micros().try_into().unwrap_or(i64::MAX),
        Err(before) => i64::try_from(before.duration().as_micros()).map_or(i64::MIN, |micros| -micros),
    }
}

fn from_micros(micros: i64) -> Option<SystemTime> {
    let span = Duration::from_micros(micros.unsigned_abs());
    match micros {
        i64::MIN | i64::MAX => None,
        0.. => SystemTime::UNIX_EPOCH.checked_add(span),
        _ => SystemTime::UNIX_EPOCH.checked_sub(span),
    }
}

impl ToValue for Value {
    fn to_value(&self) -> Value {
        self.clone()
    }
}

impl FromValue for Value {
    fn from_value(value: &Value) -> Option<Self> {
        Some(value.clone())
    }
}

impl ToValue for str {
    fn to_value(&self) -> Value {
        self.to_owned().to_value()
    }
}

impl ToValue for [u8] {
    fn to_value(&self) -> Value {
        self.to_vec().to_value()
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value {
        T::to_value(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}

impl<T: ToValue> ToValue for [T] {
    /// # Panics
    /// If the items are arrays themselves.
    fn to_value(&self) -> Value {
        let item = |item: &T| match item.to_value() {
            Value::Null => None,
            Value::Scalar(scalar) => Some(scalar),
            Value::Array(_) => panic!("a Postgres parameter cannot be an array of arrays; pass it as text or JSON"),
        };
        Value::Array(self.iter().map(item).collect())
    }
}

impl<T: ToValue> ToValue for Vec<T> {
    fn to_value(&self) -> Value {
        self[..].to_value()
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Option<Self> {
        let Value::Array(items) = value else { return None };
        items.iter().map(|item| T::from_value(&item.clone().map_or(Value::Null, Value::Scalar))).collect()
    }
}

impl<T: DeserializeOwned> FromValue for Json<T> {
    fn from_value(value: &Value) -> Option<Self> {
        let Value::Scalar(Scalar::Json(text)) = value else { return None };
        serde_json::from_str(text).ok().map(Json)
    }
}
