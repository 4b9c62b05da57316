//! What goes to the server in one write.

use bytes::BytesMut;
use postgres_protocol::message::frontend;

use super::{Error, Statement};

/// What is sent ahead must fit the socket's buffers, because the server stops reading while its replies are unread.
const MAX_AHEAD_BYTES: usize = 16 << 10;

/// What may share a round trip with a statement of a transaction.
#[derive(Clone, Copy, Default)]
pub struct Pipeline<'a> {
    /// `begin` goes before it.
    pub begins: bool,
    /// The statements that will be run next, in this order, unless the connection is abandoned first.
    pub following: &'a [&'a Statement],
}

/// It has one `Sync`, at its end, so the server runs nothing of it after an error. A statement can thus never run
/// outside a transaction whose `begin` failed.
pub struct Request {
    pub bytes: BytesMut,
    /// How many of the host's own statements go before the one that was asked for.
    pub before: usize,
    /// How many of those that follow it go too.
    pub after: usize,
}

impl Request {
    /// `prelude` is run before a query, in its transaction.
    pub fn new(pipeline: Pipeline<'_>, prelude: Option<&str>, statement: &Statement) -> Result<Self, Error> {
        let mut request = Self { bytes: BytesMut::with_capacity(256), before: 0, after: 0 };
        for sql in pipeline.begins.then_some("begin").into_iter().chain(prelude.filter(|_| statement.is_query())) {
            Statement::new(sql, []).encode(&mut request.bytes)?;
            request.before += 1;
        }
        statement.encode(&mut request.bytes)?;

        // A query cannot end the transaction. `commit` is none, so it waits until all before it is known to be wanted.
        let most = request.bytes.len() + MAX_AHEAD_BYTES;
        for next in pipeline.following.iter().take_while(|next| statement.is_query() && next.is_query()) {
            let length = request.bytes.len();
            // Without this the reply before it would wait in the server's buffer.
            frontend::flush(&mut request.bytes);
            if length + next.size() > most || next.encode(&mut request.bytes).is_err() {
                request.bytes.truncate(length);
                break;
            }
            request.after += 1;
        }
        frontend::sync(&mut request.bytes);
        Ok(request)
    }
}
