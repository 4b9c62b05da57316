//! Results, from Postgres's text form to a plugin's values. What has no value of its own stays text.

use postgres_types::{Kind, Type};

use super::timestamp;
use super::wit::{Rows, Scalar, Value};
use crate::postgres::{CELL_OVERHEAD, Error, MAX_RESULT_BYTES, Reply};

pub fn type_names(reply: &Reply) -> Vec<String> {
    let name = |of_type: Type| match of_type.kind() {
        Kind::Array(item_type) => item_type.name().to_owned(),
        _ => of_type.name().to_owned(),
    };
    types(reply).map(name).collect()
}

fn types(reply: &Reply) -> impl Iterator<Item = Type> {
    reply.columns.iter().map(|column| Type::from_oid(column.type_oid).unwrap_or(Type::TEXT))
}

pub fn rows(reply: Reply) -> Result<Rows, Error> {
    let types: Vec<_> = types(&reply).collect();
    // An item of an array costs as much as a cell, however short its text.
    let mut items_left = MAX_RESULT_BYTES / CELL_OVERHEAD;
    let mut rows = Vec::with_capacity(reply.rows.len());
    for row in reply.rows.iter() {
        let mut values = Vec::with_capacity(types.len());
        for (cell, of_type) in row.cells().zip(&types) {
            values.push(match cell {
                Some(text) => value(&String::from_utf8_lossy(text), of_type, &mut items_left)?,
                None => Value::Null,
            });
        }
        rows.push(values);
    }
    Ok(Rows { rows, columns: reply.columns.into_iter().map(|column| column.name).collect(), count: reply.count })
}

fn value(text: &str, of_type: &Type, items_left: &mut usize) -> Result<Value, Error> {
    if let Kind::Array(item_type) = of_type.kind()
        && *item_type != Type::BOX // The one type whose items are not parted by commas.
        && let Some(items) = array_items(text, *items_left + 1)
    {
        *items_left = items_left.checked_sub(items.len()).ok_or_else(Error::result_too_large)?;
        return Ok(Value::Array(items.into_iter().map(|item| item.map(|text| scalar(&text, item_type))).collect()));
    }
    Ok(Value::Scalar(scalar(text, of_type)))
}

fn scalar(text: &str, of_type: &Type) -> Scalar {
    let typed = match *of_type {
        Type::BOOL => Some(Scalar::Boolean(text == "t")),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => text.parse().ok().map(Scalar::Integer),
        Type::FLOAT4 | Type::FLOAT8 => text.parse().ok().map(Scalar::Float),
        Type::NUMERIC => Some(Scalar::Numeric(text.into())),
        Type::BYTEA => text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok()).map(Scalar::Bytes),
        Type::UUID => Some(Scalar::Uuid(text.into())),
        Type::TIMESTAMPTZ => timestamp::parse(text, "").map(Scalar::Timestamptz),
        Type::TIMESTAMP => timestamp::parse(text, "Z").map(Scalar::Timestamp),
        Type::JSON | Type::JSONB => Some(Scalar::Json(text.into())),
        _ => None,
    };
    typed.unwrap_or_else(|| Scalar::Text(text.into()))
}

/// The first `most` items of an array of one dimension.
fn array_items(text: &str, most: usize) -> Option<Vec<Option<String>>> {
    let without_bounds = text.strip_prefix('[').and_then(|rest| rest.split_once('=')).map_or(text, |(_, array)| array);
    let mut rest = without_bounds.strip_circumfix('{', '}')?.chars().peekable();
    let mut items = Vec::new();
    while rest.peek().is_some() && items.len() < most {
        let (mut item, quoted) = (String::new(), rest.next_if_eq(&'"').is_some());
        loop {
            match (rest.next(), quoted) {
                (Some('\\'), true) => item.push(rest.next()?),
                (Some('"'), true) => {
                    rest.next_if_eq(&',');
                    break;
                }
                (Some(',') | None, false) => break,
                (Some('{'), false) | (None, true) => return None,
                (Some(character), _) => item.push(character),
            }
        }
        items.push((quoted || item != "NULL").then_some(item));
    }
    Some(items)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_arrays_as_the_server_writes_them() {
        let items = [Some("a"), None, Some("NULL"), Some(""), Some("b,\"{")].map(|item| item.map(String::from));
        assert_eq!(array_items(r#"[0:4]={a,NULL,"NULL","","b,\"{"}"#, usize::MAX).unwrap(), items);
        assert_eq!(array_items("{{1,2},{3,4}}", usize::MAX), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_encoded_array_reads_back(items in prop::collection::vec(prop::option::of(r#"NULL|[a\\",{} é=\[]{0,6}"#), 0..6)) {
            let scalars = items.iter().map(|item| item.clone().map(Scalar::Text)).collect();
            let text = super::super::encode::array(scalars);
            prop_assert_eq!(array_items(&text, usize::MAX), Some(items));
        }

        #[test]
        fn no_text_yields_more_items_than_it_has_bytes(text in r#"\{?[a\\",{}é=\[]{0,12}\}?"#) {
            prop_assert!(array_items(&text, usize::MAX).unwrap_or_default().len() <= text.len());
        }
    }
}
