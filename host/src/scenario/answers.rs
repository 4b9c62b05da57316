//! What the outside answers to requests, queries and connections.

use std::num::NonZeroU64;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};
use url::Url;

use super::is_default;
use super::values::{Cell, Data, TimeLength, type_named};
use crate::config::Endpoint;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct HttpAnswer {
    /// A method, a space and a URL.
    pub request: String,
    #[serde(skip_serializing_if = "is_default")]
    pub sent_headers: Headers,
    /// The request's body. Without it, any will do.
    pub sent: Option<Data>,
    pub times: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "is_default")]
    pub idempotent: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub after: TimeLength,
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: Headers,
    #[serde(skip_serializing_if = "is_default")]
    pub body: Data,
    #[serde(skip_serializing_if = "is_default")]
    pub trailers: Headers,
    /// With a status, it comes after the body. Otherwise it comes in the place of a response.
    pub fault: Option<HttpFault>,
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HttpFault {
    Silence,
    Reset,
    Refused,
    ConnectTimeout,
    NameNotFound,
    Unroutable,
    BadCertificate,
    BadTls,
    Incomplete,
    Other,
    /// The recorded iteration did not read on, so nobody knows what followed.
    Unread,
}

/// A table of names, each with a value or a list of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Table", into = "Table")]
pub struct Headers(pub HeaderMap);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct QueryAnswer {
    pub sql: String,
    /// Without them, any will do.
    pub params: Option<Vec<Cell>>,
    pub times: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "is_default")]
    pub idempotent: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub after: TimeLength,
    #[serde(skip_serializing_if = "is_default")]
    pub columns: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub types: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rows: Vec<Vec<Cell>>,
    /// Rows affected. Without it, the number of `rows`.
    pub count: Option<u64>,
    pub fault: Option<QueryFault>,
    /// The server refuses the statement with this code.
    pub sqlstate: Option<String>,
    pub message: Option<String>,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub constraint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QueryFault {
    Silence,
    /// The server is away, which is not the loop's fault.
    #[serde(alias = "reset")]
    Unavailable,
    /// There is no connection, and the loop is to blame, as for a wrong password.
    Refused,
    TooLarge,
    Other,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TcpAnswer {
    /// `HOST:PORT`
    pub address: String,
    pub times: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "is_default")]
    pub after: TimeLength,
    /// It comes in the place of a connection.
    pub fault: Option<TcpFault>,
    #[serde(skip_serializing_if = "is_default")]
    pub talk: Vec<Talk>,
}

/// One turn on a connection. Its parts happen in this order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Talk {
    #[serde(skip_serializing_if = "is_default")]
    pub send: Data,
    #[serde(skip_serializing_if = "is_default")]
    pub idempotent: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub after: TimeLength,
    #[serde(skip_serializing_if = "is_default")]
    pub receive: Data,
    pub fault: Option<TcpFault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TcpFault {
    Silence,
    Close,
    Reset,
    /// Writing fails too.
    BrokenPipe,
    Refused,
    ConnectTimeout,
    Unroutable,
    BadTls,
}

/// A fault's name, as a file has it.
pub fn spelling(fault: impl Serialize) -> String {
    serde_json::to_value(fault).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}

impl HttpAnswer {
    pub(super) fn problem(&self) -> Option<String> {
        let is_request = self.request.split_once(' ').is_some_and(|(method, url)| {
            let is_web = url.contains("...") || Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http"));
            is_web && method.bytes().all(|byte| byte.is_ascii_graphic())
        });
        if !is_request {
            return Some("request: expected a method and a URL, such as \"GET https://api.example.com/items\"".into());
        }
        self.status.filter(|status| !(100..1000).contains(status)).map(|_| "status: expected 100 to 999".into())
    }
}

impl QueryAnswer {
    pub(super) fn problem(&self) -> Option<String> {
        if let Some(unknown) = self.types.iter().find(|name| type_named(name).is_none()) {
            return Some(format!("types: `{unknown}` is unknown; use the names of pg_type, such as int8 or _text"));
        }
        let mut widths = self.rows.iter().map(Vec::len).chain(Some(self.types.len()).filter(|count| *count > 0));
        let is_ragged = widths.any(|width| width != self.columns.len());
        is_ragged.then(|| "each row, and types, needs one item for each of columns; {} stands for NULL".into())
    }
}

impl TcpAnswer {
    pub(super) fn problem(&self) -> Option<String> {
        self.address.parse::<Endpoint>().err().map(|problem| format!("address: {problem}"))
    }
}

impl TryFrom<Table> for Headers {
    type Error = String;

    fn try_from(table: Table) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        for (name, values) in table {
            let refuse = || format!("`{name}` is not a header's name with a value of one line");
            for value in if let Value::Array(values) = values { values } else { vec![values] } {
                let value = HeaderValue::try_from(Data::try_from(value)?.0).map_err(|_| refuse())?;
                let name = HeaderName::try_from(name.trim()).map_err(|_| refuse())?;
                headers.try_append(name, value).map_err(|_| "there are too many headers")?;
            }
        }
        Ok(Self(headers))
    }
}

impl From<Headers> for Table {
    fn from(Headers(headers): Headers) -> Self {
        let entry = |name: &HeaderName| {
            let mut values: Vec<_> =
                headers.get_all(name).iter().map(|value| Value::from(Data(value.as_bytes().into()))).collect();
            (name.to_string(), if values.len() == 1 { values.remove(0) } else { values.into() })
        };
        headers.keys().map(entry).collect()
    }
}
