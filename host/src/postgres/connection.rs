//! One connection. Every statement is unnamed and takes at most one round trip, as PgBouncer needs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use futures_util::FutureExt;
use postgres_protocol::message::backend::{Header, Message};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connect::{Link, Server};
use super::orphans::Session;
use super::outage::{self, ReachedDatabase};
use super::request::{Pipeline, Request};
use super::statement::{CELL_OVERHEAD, Column, MAX_RESULT_BYTES, Reply, Statement};
use super::types::UserTypes;
use super::{Error, HeldBytes, ServerError};

const READ_BYTES: usize = 16 * 1024;
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);
const CANCEL_AGAIN: Duration = Duration::from_millis(100);

pub struct Connection {
    server: Server,
    link: Link,
    pub(super) database: Arc<ReachedDatabase>,
    /// Behind a pooler, what makes the session's settings right for the length of a transaction.
    pub(super) prelude: Option<String>,
    pub(super) session: Option<Session>,
    user_types: UserTypes,
    /// The server has refused a write, having taken them before.
    has_turned_read_only: bool,
    /// A statement has been sent, and its reply not read to the end.
    busy: bool,
    /// Statements that went out with an earlier one, and whose replies have not been read.
    sent_ahead: usize,
    read_early: VecDeque<Result<Reply, Error>>,
    has_skipped_notification: bool,
    /// Nothing at all has come since it was sent.
    is_unanswered: bool,
    in_transaction: bool,
    /// If a write is refused, that is the client's own doing.
    asked_for_read_only: bool,
}

impl Connection {
    pub(super) fn new(server: Server, link: Link) -> Self {
        Self {
            database: ReachedDatabase::note(&server.target),
            server,
            link,
            prelude: None,
            session: None,
            user_types: UserTypes::default(),
            has_turned_read_only: false,
            busy: false,
            sent_ahead: 0,
            read_early: VecDeque::new(),
            has_skipped_notification: false,
            is_unanswered: false,
            in_transaction: false,
            asked_for_read_only: false,
        }
    }

    /// Runs one statement. If the future is dropped, the connection is fit only for [`Self::abandon`].
    pub async fn run(&mut self, statement: &Statement) -> Result<Reply, Error> {
        self.run_in(Pipeline::default(), statement).await
    }

    /// Like [`Self::run`], with as few round trips for the whole pipeline as are safe.
    pub async fn run_in(&mut self, pipeline: Pipeline<'_>, statement: &Statement) -> Result<Reply, Error> {
        let mut reply = match self.read_early.pop_front() {
            Some(outcome) => outcome?,
            None => self.exchange(pipeline, statement).await?,
        };
        if statement.keep_rows {
            if let Some(question) = self.user_types.question(&reply) {
                Box::pin(self.learn_types(&question, pipeline.following)).await?;
            }
            self.user_types.translate(&mut reply);
        }
        Ok(reply)
    }

    /// The answer comes after the replies to what was sent ahead, so those are put by.
    async fn learn_types(&mut self, question: &Statement, following: &[&Statement]) -> Result<(), Error> {
        while let Some(next) = following.get(self.read_early.len()).filter(|_| self.sent_ahead > 0) {
            match self.exchange(Pipeline::default(), next).await {
                Err(broken) if self.busy => return Err(broken),
                outcome => self.read_early.push_back(outcome),
            }
        }
        // An aborted transaction answers nothing, and the values stay text.
        if self.read_early.iter().all(Result::is_ok) {
            let answer = self.exchange(Pipeline::default(), question).await?;
            self.user_types.learn(&answer);
        }
        Ok(())
    }

    async fn exchange(&mut self, pipeline: Pipeline<'_>, statement: &Statement) -> Result<Reply, Error> {
        let mut own_statements = 0;
        if self.sent_ahead == 0 {
            let request = Request::new(pipeline, self.prelude.as_deref(), statement)?;
            self.busy = true;
            self.link.socket.write_all(&request.bytes).await?;
            self.link.socket.flush().await?;
            (own_statements, self.sent_ahead) = (request.before, request.after);
        } else {
            self.sent_ahead -= 1;
        }
        self.busy = true;
        self.is_unanswered = true;
        self.read_reply(statement, own_statements).await
    }

    /// `to_skip` replies, to the host's own statements, come first.
    async fn read_reply(&mut self, statement: &Statement, mut to_skip: usize) -> Result<Reply, Error> {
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
                        body.ranges().for_each(|cell| {
                            reply.rows.push_cell(cell.map(|cell| &body.buffer()[cell]));
                            Ok(())
                        })?;
                        reply.rows.end_row();
                    }
                }
                Message::CommandComplete(_) if to_skip > 0 => to_skip -= 1,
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
                    if self.sent_ahead > 0 {
                        self.in_transaction = true;
                        break;
                    }
                }
                Message::ErrorResponse(body) => {
                    // The server passes over the rest of the request.
                    self.sent_ahead = 0;
                    failure = Some(ServerError::parse(&body)?);
                }
                Message::NotificationResponse(_) => self.has_skipped_notification = true,
                Message::CopyInResponse(_) | Message::CopyOutResponse(_) => {
                    return Err(Error::Invalid("COPY to or from the client is not supported".into()));
                }
                Message::ReadyForQuery(body) => {
                    self.in_transaction = body.status() != b'I';
                    break;
                }
                _ => {}
            }
        }
        self.busy = false;
        if self.link.input.capacity() > 4 * READ_BYTES || size > 4 * READ_BYTES {
            self.link.input = BytesMut::from(&self.link.input[..]);
        }
        reply.held.shrink_to(size);
        failure.map_or(Ok(reply), |said| Err(self.classify(said)))
    }

    /// Waits for the channel and the payload of a notification. Dropping the future loses nothing.
    pub async fn notification(&mut self) -> Result<(String, String), Error> {
        loop {
            if let Message::NotificationResponse(body) = self.receive(&mut HeldBytes::default(), 0).await? {
                return Ok((body.channel()?.to_owned(), body.message()?.to_owned()));
            }
        }
    }

    /// Whether a notification has come during a statement, since this was last asked.
    pub fn take_skipped_notification(&mut self) -> bool {
        std::mem::take(&mut self.has_skipped_notification)
    }

    pub fn is_busy(&self) -> bool {
        self.busy
    }

    pub fn has_turned_read_only(&self) -> bool {
        self.has_turned_read_only
    }

    pub fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// Whether the server has said nothing since the last statement. It speaks before it hangs up.
    pub fn is_quiet(&mut self) -> bool {
        self.link.input.is_empty() && tokio::task::unconstrained(self.link.socket.read_u8()).now_or_never().is_none()
    }

    /// Cancels the statement in progress, if any. The server rolls back when the socket closes.
    pub async fn abandon(&mut self) -> Result<(), Error> {
        if self.sent_ahead > 0 && !self.busy {
            self.busy = true;
            self.is_unanswered = true;
        }
        let cancel_or_terminate = async {
            if self.busy {
                return self.cancel().await;
            }
            let mut terminate = BytesMut::new();
            frontend::terminate(&mut terminate);
            self.link.socket.write_all(&terminate).await?;
            Ok(self.link.socket.flush().await?)
        };
        let problem = match tokio::time::timeout(CANCEL_TIMEOUT, cancel_or_terminate).await {
            Ok(Err(error)) if self.busy && outage::is_away(&error) => format!("{error:#}"),
            Err(_) if self.busy => "it did not answer".into(),
            _ => return Ok(()),
        };
        Err(Error::Unavailable {
            why: format!("cannot reach Postgres to cancel a statement: {problem}"),
            is_outage: true,
        })
    }

    /// Closes the socket, and gives the server if that does not soon close its own end, and so may keep the session.
    pub(super) async fn hang_up(mut self) -> Option<Server> {
        let session = self.session.take()?;
        let closed = async {
            self.link.socket.shutdown().await?;
            tokio::io::copy(&mut self.link.socket, &mut tokio::io::sink()).await
        };
        if let Ok(Ok(_)) = tokio::time::timeout(CANCEL_TIMEOUT, closed).await {
            session.has_ended();
            return None;
        }
        Some(self.server)
    }

    /// A request to cancel is lost if it overtakes its statement, or if a pooler has no server to pass it to.
    async fn cancel(&mut self) -> anyhow::Result<()> {
        loop {
            self.server.cancel(&self.link).await?;
            if !self.is_unanswered || tokio::time::timeout(CANCEL_AGAIN, self.link.socket.read_u8()).await.is_ok() {
                return Ok(());
            }
        }
    }

    fn classify(&mut self, mut said: Box<ServerError>) -> Error {
        said.is_outage = match said.code.as_str() {
            "53100" => true,
            "25006" => self.database.was_writable() && !self.asked_for_read_only,
            _ => false,
        };
        self.has_turned_read_only |= said.is_outage && said.code == "25006";
        Error::Server(said)
    }

    /// Reads a message, for which `held` must first grow beyond the `kept` bytes of rows.
    async fn receive(&mut self, held: &mut HeldBytes, kept: usize) -> Result<Message, Error> {
        loop {
            let length = Header::parse(&self.link.input)?.map_or(0, |header| header.len() as usize);
            if length > MAX_RESULT_BYTES {
                return Err(Error::result_too_large());
            }
            held.grow_to(kept + length)?;
            if let Some(message) = Message::parse(&mut self.link.input)? {
                return Ok(message);
            }
            if self.link.input.capacity() - self.link.input.len() < READ_BYTES / 4 && length <= READ_BYTES {
                self.link.input.reserve(READ_BYTES);
            }
            if self.link.socket.read_buf(&mut self.link.input).await? == 0 {
                return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
            }
            self.is_unanswered = false;
        }
    }
}
