//! One connection. Every statement is unnamed and takes one round trip, as PgBouncer needs.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use futures_util::FutureExt;
use postgres_protocol::message::backend::{DataRowBody, ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use postgres_protocol::{IsNull, Oid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::config::TargetSessionAttrs;

use super::connect::{Login, Server};
use super::outage::{self, ReachedDatabase, WrongRole};
use super::{Error, HeldBytes, ServerError, Target};
use crate::text::shorten;

pub const MAX_RESULT_BYTES: usize = 32 << 20;
/// What a cell is taken to cost beside its text, so that a flood of NULLs is capped too.
pub const CELL_OVERHEAD: usize = 32;
const READ_BYTES: usize = 16 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
const CANCEL_AGAIN: Duration = Duration::from_millis(100);

pub struct Connection {
    server: Server,
    login: Login,
    database: Arc<ReachedDatabase>,
    input: BytesMut,
    /// A statement has been sent, and its reply not read to the end.
    busy: bool,
    /// Nothing at all has come since it was sent.
    is_unanswered: bool,
    in_transaction: bool,
    /// If a write is refused, that is the client's own doing.
    asked_for_read_only: bool,
}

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
    /// Cells in text form.
    pub rows: Vec<Vec<Option<Bytes>>>,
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
        str::from_utf8(self.rows.get(row)?.get(column)?.as_ref()?).ok()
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

    fn mentions_read_only(&self) -> bool {
        let sql = self.sql.to_ascii_lowercase();
        sql.contains("read only") || sql.contains("read_only")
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
    pub async fn open(target: &Target, servers: Vec<Server>, application_name: &str) -> Result<Self, Error> {
        let patience = target.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let (mut problem, mut are_all_away) = (String::new(), true);
        for server in servers {
            match tokio::time::timeout(patience, Self::open_at(server, target, application_name)).await {
                Ok(Ok(connection)) => return Ok(connection),
                // A server that refuses this client says more than one that is away.
                _ if !are_all_away => {}
                Ok(Err(error)) => {
                    are_all_away = outage::is_away(&error);
                    problem = format!("{error:#}");
                }
                Err(_) => problem = "the server did not answer in time".into(),
            }
        }
        let is_outage = are_all_away && ReachedDatabase::includes(target);
        Err(Error::Unavailable { why: format!("cannot connect to Postgres: {problem}"), is_outage })
    }

    /// Runs one statement. If the future is dropped, the connection is fit only for [`Self::close`].
    pub async fn run(&mut self, statement: &Statement) -> Result<Reply, Error> {
        let request = statement.encode()?;
        self.busy = true;
        self.login.socket.write_all(&request).await?;
        self.login.socket.flush().await?;
        self.is_unanswered = true;
        let mut reply = Reply { held: statement.held.another(), ..Reply::default() };
        let (mut failure, mut size) = (None::<Box<ServerError>>, 0);
        loop {
            let message = match (self.receive(&mut reply.held, size).await, &failure) {
                (Ok(message), _) => message,
                // A server that ends the session says why first.
                (Err(_), Some(said)) => {
                    let why = format!("Postgres closed the connection: {}", said.message);
                    return Err(Error::Unavailable {
                        why,
                        is_outage: outage::ends_session_for_all(&said.code, &said.message),
                    });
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
                            return Err(Error::result_too_large());
                        }
                        reply.rows.push(cells(&body)?);
                    }
                }
                Message::CommandComplete(body) => {
                    reply.tag = body.tag()?.to_owned();
                    reply.count =
                        reply.tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(reply.count);
                    match reply.tag.split(' ').next() {
                        Some("INSERT" | "UPDATE" | "DELETE" | "MERGE") => self.database.note_writable(),
                        Some("SET" | "BEGIN" | "START") => self.asked_for_read_only |= statement.mentions_read_only(),
                        Some("COMMIT" | "ROLLBACK") => self.asked_for_read_only = false,
                        _ => {}
                    }
                }
                Message::ErrorResponse(body) => failure = Some(server_error(&body)?),
                Message::CopyInResponse(_) | Message::CopyOutResponse(_) => {
                    return Err(Error::Invalid("COPY to or from the client is not supported".into()));
                }
                Message::ReadyForQuery(body) => {
                    self.busy = false;
                    self.in_transaction = body.status() != b'I';
                    if self.input.capacity() > 4 * READ_BYTES || size > 4 * READ_BYTES {
                        self.input = BytesMut::from(&self.input[..]);
                    }
                    reply.held.shrink_to(size);
                    return failure.map_or(Ok(reply), |said| Err(self.blame(said)));
                }
                _ => {}
            }
        }
    }

    /// Waits for the channel and the payload of a notification. Dropping the future loses nothing.
    pub async fn notification(&mut self) -> Result<(String, String), Error> {
        loop {
            if let Message::NotificationResponse(body) = self.receive(&mut HeldBytes::default(), 0).await? {
                return Ok((body.channel()?.to_owned(), body.message()?.to_owned()));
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
        self.input.is_empty() && tokio::task::unconstrained(self.login.socket.read_u8()).now_or_never().is_none()
    }

    /// Cancels the statement in progress, if any. The server rolls back when the socket closes.
    pub async fn close(mut self) -> Result<(), Error> {
        let farewell = async {
            if self.busy {
                return self.cancel().await;
            }
            let mut terminate = BytesMut::new();
            frontend::terminate(&mut terminate);
            self.login.socket.write_all(&terminate).await?;
            Ok(self.login.socket.flush().await?)
        };
        let problem = match tokio::time::timeout(CANCEL_TIMEOUT, farewell).await {
            Ok(Err(error)) if self.busy && outage::is_away(&error) => format!("{error:#}"),
            Err(_) if self.busy => "it did not answer".into(),
            _ => return Ok(()),
        };
        Err(Error::Unavailable {
            why: format!("cannot reach Postgres to cancel a statement: {problem}"),
            is_outage: true,
        })
    }

    /// A request to cancel is lost if it overtakes its statement, or if a pooler has no server to pass it to.
    async fn cancel(&mut self) -> anyhow::Result<()> {
        loop {
            self.server.cancel(&self.login.cancel).await?;
            if !self.is_unanswered || tokio::time::timeout(CANCEL_AGAIN, self.login.socket.read_u8()).await.is_ok() {
                return Ok(());
            }
        }
    }

    fn blame(&self, mut said: Box<ServerError>) -> Error {
        said.is_outage = match said.code.as_str() {
            "53100" => true,
            "25006" => self.database.was_writable() && !self.asked_for_read_only,
            _ => false,
        };
        Error::Server(said)
    }

    async fn open_at(server: Server, target: &Target, application_name: &str) -> anyhow::Result<Self> {
        let (login, database) = (server.log_in(target, application_name).await?, ReachedDatabase::note(target));
        if login.says_writable {
            database.note_writable();
        }
        let mut connection = Self {
            server,
            login,
            database,
            input: BytesMut::new(),
            busy: false,
            is_unanswered: false,
            in_transaction: false,
            asked_for_read_only: false,
        };
        if !connection.login.iso_dates {
            connection.run(&Statement::new("set datestyle = 'ISO'", [])).await?;
        }
        let wanted = target.config.get_target_session_attrs();
        if wanted != TargetSessionAttrs::Any {
            let read_only = connection
                .run(&Statement::new("select where current_setting('transaction_read_only')::bool", []))
                .await?
                .count
                > 0;
            anyhow::ensure!(read_only == (wanted == TargetSessionAttrs::ReadOnly), WrongRole);
        }
        Ok(connection)
    }

    /// Reads a message, for which `held` must first grow beyond the `kept` bytes of rows.
    async fn receive(&mut self, held: &mut HeldBytes, kept: usize) -> Result<Message, Error> {
        loop {
            let length = Header::parse(&self.input)?.map_or(0, |header| header.len() as usize);
            if length > MAX_RESULT_BYTES {
                return Err(Error::result_too_large());
            }
            held.grow_to(kept + length)?;
            if let Some(message) = Message::parse(&mut self.input)? {
                return Ok(message);
            }
            if self.input.capacity() - self.input.len() < READ_BYTES / 4 && length <= READ_BYTES {
                self.input.reserve(READ_BYTES);
            }
            if self.login.socket.read_buf(&mut self.input).await? == 0 {
                return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
            }
            self.is_unanswered = false;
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
        let value = shorten(String::from_utf8_lossy(field.value_bytes()).into_owned());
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
