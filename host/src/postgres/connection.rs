//! One connection. Every statement is unnamed and takes one round trip, as PgBouncer needs.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use futures_util::FutureExt;
use postgres_protocol::message::backend::{DataRowBody, ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use postgres_protocol::{IsNull, Oid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::config::TargetSessionAttrs;

use super::connect::{Server, Session};
use super::{Error, ServerError, Target};

const MAX_RESULT_BYTES: usize = 32 << 20;
/// What a cell is taken to cost beside its text, so that a flood of NULLs is capped too.
const CELL_OVERHEAD: usize = 32;
const READ_BYTES: usize = 16 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Connection {
    server: Server,
    session: Session,
    input: BytesMut,
    /// A statement has been sent, and its reply not read to the end.
    busy: bool,
    in_transaction: bool,
}

pub struct Statement {
    pub sql: String,
    pub params: Vec<Param>,
    pub keep_rows: bool,
}

/// A parameter in text form. Type 0 leaves the type to the server.
pub struct Param {
    pub type_oid: Oid,
    pub text: Option<String>,
}

#[derive(Default)]
pub struct Reply {
    pub columns: Vec<Column>,
    /// Cells in text form.
    pub rows: Vec<Vec<Option<Bytes>>>,
    /// Such as `UPDATE 3`.
    pub tag: String,
    /// Rows affected or returned.
    pub count: u64,
}

pub struct Column {
    pub name: String,
    pub type_oid: Oid,
}

impl Statement {
    pub fn new(sql: &str, params: impl IntoIterator<Item = String>) -> Self {
        Self {
            sql: sql.to_owned(),
            params: params.into_iter().map(|text| Param { type_oid: 0, text: Some(text) }).collect(),
            keep_rows: true,
        }
    }

    fn encode(&self) -> Result<BytesMut, Error> {
        let mut out = BytesMut::new();
        let invalid = || Error::Invalid("the statement holds a NUL character, or has too many parameters".into());
        let write = |param: &Param, out: &mut BytesMut| {
            out.extend_from_slice(param.text.as_deref().unwrap_or_default().as_bytes());
            Ok(if param.text.is_some() { IsNull::No } else { IsNull::Yes })
        };
        frontend::parse("", &self.sql, self.params.iter().map(|param| param.type_oid), &mut out)
            .map_err(|_| invalid())?;
        frontend::bind("", "", [], &self.params, write, [], &mut out).map_err(|_| invalid())?;
        frontend::describe(b'P', "", &mut out)?;
        frontend::execute("", 0, &mut out)?;
        frontend::sync(&mut out);
        Ok(out)
    }
}

impl Connection {
    /// Connects to the first of the target's servers that will do.
    pub async fn open(target: &Target, application_name: &str) -> Result<Self, Error> {
        let patience = target.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let mut problem = String::new();
        for server in Server::all_of(target).map_err(|error| Error::Invalid(error.to_string()))? {
            match tokio::time::timeout(patience, Self::open_at(server, target, application_name)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => problem = format!("{error:#}"),
                Err(_) => problem = "the server did not answer in time".into(),
            }
        }
        Err(Error::Unavailable(format!("cannot connect to Postgres: {problem}")))
    }

    /// Runs one statement. If the future is dropped, the connection is fit only for [`Self::close`].
    pub async fn run(&mut self, statement: &Statement) -> Result<Reply, Error> {
        let request = statement.encode()?;
        self.busy = true;
        self.session.socket.write_all(&request).await?;
        self.session.socket.flush().await?;
        let (mut reply, mut failure, mut size) = (Reply::default(), None, 0);
        loop {
            let message = match (self.receive().await, &failure) {
                (Ok(message), _) => message,
                // A server that ends the session says why first.
                (Err(_), Some(Error::Server(why))) => {
                    return Err(Error::Unavailable(format!("Postgres closed the connection: {}", why.message)));
                }
                (Err(error), _) => return Err(error),
            };
            match message {
                Message::RowDescription(body) => {
                    reply.columns = body
                        .fields()
                        .map(|field| Ok(Column { name: field.name().to_owned(), type_oid: field.type_oid() }))
                        .collect()?;
                }
                Message::DataRow(body) => {
                    reply.count += 1;
                    if statement.keep_rows {
                        size += body.buffer().len() + CELL_OVERHEAD * reply.columns.len().max(1);
                        if size > MAX_RESULT_BYTES {
                            return Err(Error::TooLarge);
                        }
                        reply.rows.push(cells(&body)?);
                    }
                }
                Message::CommandComplete(body) => {
                    reply.tag = body.tag()?.to_owned();
                    reply.count =
                        reply.tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(reply.count);
                }
                Message::ErrorResponse(body) => failure = Some(Error::Server(server_error(&body)?)),
                Message::CopyInResponse(_) | Message::CopyOutResponse(_) => {
                    return Err(Error::Invalid("COPY to or from the client is not supported".into()));
                }
                Message::ReadyForQuery(body) => {
                    (self.busy, self.in_transaction) = (false, body.status() != b'I');
                    if self.input.capacity() > 4 * READ_BYTES || size > 4 * READ_BYTES {
                        self.input = BytesMut::from(&self.input[..]);
                    }
                    return failure.map_or(Ok(reply), Err);
                }
                _ => {}
            }
        }
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    pub fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// Whether the server has said nothing since the last statement. It speaks before it hangs up.
    pub fn is_quiet(&mut self) -> bool {
        self.input.is_empty() && tokio::task::unconstrained(self.session.socket.read_u8()).now_or_never().is_none()
    }

    /// Cancels the statement in progress, if any. The server rolls back when the socket closes.
    pub async fn close(mut self) {
        let farewell = async {
            if self.busy {
                return self.server.cancel(&self.session.cancel).await;
            }
            let mut terminate = BytesMut::new();
            frontend::terminate(&mut terminate);
            self.session.socket.write_all(&terminate).await?;
            Ok(self.session.socket.flush().await?)
        };
        let _server_is_gone = tokio::time::timeout(CANCEL_TIMEOUT, farewell).await;
    }

    async fn open_at(server: Server, target: &Target, application_name: &str) -> anyhow::Result<Self> {
        let session = server.log_in(target, application_name).await?;
        let mut connection = Self { server, session, input: BytesMut::new(), busy: false, in_transaction: false };
        if !connection.session.iso_dates {
            connection.run(&Statement::new("set datestyle = 'ISO'", [])).await?;
        }
        let wanted = target.config.get_target_session_attrs();
        if wanted != TargetSessionAttrs::Any {
            let read_only = connection
                .run(&Statement::new("select where current_setting('transaction_read_only')::bool", []))
                .await?
                .count
                > 0;
            anyhow::ensure!(
                read_only == (wanted == TargetSessionAttrs::ReadOnly),
                "no server matches target_session_attrs"
            );
        }
        Ok(connection)
    }

    async fn receive(&mut self) -> Result<Message, Error> {
        loop {
            if Header::parse(&self.input)?.is_some_and(|header| header.len() as usize > MAX_RESULT_BYTES) {
                return Err(Error::TooLarge);
            }
            if let Some(message) = Message::parse(&mut self.input)? {
                return Ok(message);
            }
            if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
                self.input.reserve(READ_BYTES);
            }
            if self.session.socket.read_buf(&mut self.input).await? == 0 {
                return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
            }
        }
    }
}

fn cells(row: &DataRowBody) -> std::io::Result<Vec<Option<Bytes>>> {
    row.ranges().map(|range| Ok(range.map(|range| row.buffer_bytes().slice(range)))).collect()
}

fn server_error(body: &ErrorResponseBody) -> std::io::Result<Box<ServerError>> {
    let mut error = Box::<ServerError>::default();
    let mut fields = body.fields();
    while let Some(field) = fields.next()? {
        let value = String::from_utf8_lossy(field.value_bytes()).into_owned();
        match field.type_() {
            b'C' => error.code = value,
            b'M' => error.message = value,
            b'D' => error.detail = Some(value),
            b'H' => error.hint = Some(value),
            b'n' => error.constraint = Some(value),
            _ => {}
        }
    }
    Ok(error)
}
