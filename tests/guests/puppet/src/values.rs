//! Sends seeded random values of every type to Postgres, and expects each back unchanged.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use wasm_iterate_sdk::Result;
use wasm_iterate_sdk::postgres::{self, Scalar, Value};

/// The first time that Postgres can hold, in 4713 BC.
const EARLIEST: i64 = -210_866_803_200_000_000;

pub async fn round_trip_random(seed: u64) -> Result<()> {
    let mut count = 0;
    let mut random = || {
        count += 1;
        BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, count))
    };
    let pieces = ["NULL", "\"", "\\", "'", ",", "{", "}", " ", "\n", "é", "🦀", "\\x41", "a"];
    let text: String = (0..random() % 6).map(|_| pieces[random() as usize % pieces.len()]).collect();
    let time = ((random() as i64) >> (random() % 24)).max(EARLIEST);
    let float = Some(f64::from_bits(random())).filter(|float| !float.is_nan()).unwrap_or(f64::NAN);
    for (name, scalar) in [
        ("bool", Scalar::Boolean(random() % 2 == 0)),
        ("int2", Scalar::Integer((random() as i16).into())),
        ("int4", Scalar::Integer((random() as i32).into())),
        ("int8", Scalar::Integer(random() as i64)),
        ("float4", Scalar::Float(f64::from(random() as i32 >> 8))),
        ("float8", Scalar::Float(float)),
        ("numeric", Scalar::Numeric(format!("{}.{}", random() as i64, random()))),
        ("text", Scalar::Text(text.clone())),
        ("bytea", Scalar::Bytes(random().to_le_bytes()[..random() as usize % 9].into())),
        ("uuid", Scalar::Uuid(format!("{:08x}-0000-4000-8000-{:012x}", random() as u32, random() >> 16))),
        ("timestamptz", Scalar::Timestamptz(time)),
        ("timestamp", Scalar::Timestamp(time)),
        ("jsonb", Scalar::Json(serde_json::to_string(&text)?)),
        ("date", Scalar::Text(format!("{:04}-01-02", 1 + random() % 9000))),
        ("interval", Scalar::Text(format!("-{} days +02:00:00", 2 + random() % 9000))),
    ] {
        let sent = [Value::Scalar(scalar.clone()), Value::Array(vec![Some(scalar), None])];
        let rows = postgres::query(&format!("select $1::{name}, $2::{name}[]"), &[&sent[0], &sent[1]]).await?;
        let row = rows.first().ok_or("no row")?;
        assert_eq!(format!("{:?}", [row.get::<Value>(0)?, row.get(1)?]), format!("{sent:?}"), "{name}");
    }
    Ok(())
}
