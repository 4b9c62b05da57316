//! A socket whose other end is a scenario.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::Notify;
use wasmtime_wasi::p2::bindings::sockets::network::ErrorCode;
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::Streams;
use super::routes::Routes;
use crate::clock::Moment;
use crate::scenario::{Data, Talk, TcpAnswer, TcpFault, spelling};
use crate::script::{Answer, Script};

const WRITE_BYTES: usize = 64 << 20;

type Connecting = Shared<BoxFuture<'static, Result<Arc<Conversation>, ErrorCode>>>;

#[derive(Clone, Default)]
pub struct ScriptedSocket(Arc<Mutex<Option<Connecting>>>);

struct Input(Arc<Conversation>);
struct Output(Arc<Conversation>);

struct Conversation {
    script: Arc<Script>,
    address: String,
    talk: Vec<Talk>,
    place: Mutex<Position>,
    has_sent: Notify,
}

/// How far the plugin has come in sending and in receiving.
#[derive(Default)]
struct Position {
    /// For each turn whose sending is done, when it was.
    sent_at: Vec<Moment>,
    sent_of_turn: usize,
    receiving_turn: usize,
    received_of_turn: usize,
}

impl ScriptedSocket {
    pub fn start(&self, script: Arc<Script>, routes: Routes, address: SocketAddr) {
        *self.0.lock() = Some(connect(script, routes, address).boxed().shared());
    }

    pub async fn finish(&self, waits: bool) -> Result<Streams, ErrorCode> {
        let connecting = self.0.lock().clone().ok_or(ErrorCode::NotInProgress)?;
        let connected =
            if waits { connecting.await } else { connecting.now_or_never().ok_or(ErrorCode::WouldBlock)? };
        *self.0.lock() = None;
        connected.map(|conversation| (Box::new(Input(conversation.clone())) as _, Box::new(Output(conversation)) as _))
    }
}

#[async_trait]
impl Pollable for ScriptedSocket {
    async fn ready(&mut self) {
        let connecting = self.0.lock().clone();
        if let Some(connecting) = connecting {
            let _taken_by_finish = connecting.await;
        }
    }
}

async fn connect(script: Arc<Script>, routes: Routes, address: SocketAddr) -> Result<Arc<Conversation>, ErrorCode> {
    if !routes.allows_connection(address).await {
        return Err(ErrorCode::AccessDenied);
    }
    let asked = format!("a connection to {address}");
    let Some(answer) = script.answer(|answer: &TcpAnswer| script.is_address_of(&answer.address, address)) else {
        return script.stop_unanswered::<TcpAnswer, _>(asked).await;
    };
    script.trace(|| (asked, answer.fault.map_or("connected".into(), spelling)));
    script.wait_for_answer(answer.after).await;
    match answer.fault {
        None => {}
        Some(TcpFault::Silence) => return script.keep_silent(|| answer.question()).await,
        Some(TcpFault::Refused) => return Err(ErrorCode::ConnectionRefused),
        Some(TcpFault::ConnectTimeout) => return Err(ErrorCode::Timeout),
        Some(TcpFault::Unroutable) => return Err(ErrorCode::RemoteUnreachable),
        Some(TcpFault::BadTls) => return Err(ErrorCode::ConnectionAborted),
        Some(TcpFault::Close | TcpFault::Reset | TcpFault::BrokenPipe) => return Err(ErrorCode::ConnectionReset),
    }
    let (address, talk) = (answer.address.clone(), answer.talk.clone());
    let conversation = Conversation { script, address, talk, place: Mutex::default(), has_sent: Notify::new() };
    conversation.pass_finished_sends(&mut conversation.place.lock());
    Ok(Arc::new(conversation))
}

impl Conversation {
    fn pass_finished_sends(&self, place: &mut Position) {
        while let Some(turn) = self.talk.get(place.sent_at.len()).filter(|turn| turn.send.0.len() == place.sent_of_turn)
        {
            if !turn.send.0.is_empty() && !turn.idempotent {
                self.script.count_effect(self.describe_send(&turn.send.0), None);
            }
            place.sent_at.push(Moment::now());
            place.sent_of_turn = 0;
        }
    }

    fn describe_send(&self, bytes: &[u8]) -> String {
        format!("sending {} to {}", Data(bytes.to_vec()), self.address)
    }

    /// The turn that has something to read, and from when. `None` while the plugin has more to send first.
    fn next_to_read(&self, place: &mut Position) -> Option<(&Talk, Moment)> {
        loop {
            let (turn, sent_at) = (self.talk.get(place.receiving_turn)?, *place.sent_at.get(place.receiving_turn)?);
            if place.received_of_turn < turn.receive.0.len() || turn.fault.is_some() {
                let is_silent = place.received_of_turn == turn.receive.0.len() && turn.fault == Some(TcpFault::Silence);
                return Some((turn, if is_silent { Moment::NEVER } else { sent_at + self.script.delay(turn.after) }));
            }
            place.receiving_turn += 1;
            place.received_of_turn = 0;
        }
    }

    fn check_pipe(&self) -> StreamResult<()> {
        let sent = self.place.lock().sent_at.len();
        match sent.checked_sub(1).and_then(|last| self.talk[last].fault) {
            Some(TcpFault::BrokenPipe) => Err(failed(rustix::io::Errno::PIPE)),
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl InputStream for Input {
    fn read(&mut self, most: usize) -> StreamResult<Bytes> {
        let (conversation, place) = (&self.0, &mut *self.0.place.lock());
        let Some((turn, _)) = conversation.next_to_read(place).filter(|(_, from)| *from <= Moment::now()) else {
            return Ok(Bytes::new());
        };
        let rest = &turn.receive.0[place.received_of_turn..];
        let part = &rest[..rest.len().min(most)];
        place.received_of_turn += part.len();
        match turn.fault.filter(|_| rest.is_empty()) {
            None => {
                conversation
                    .script
                    .trace(|| (format!("reading from {}", conversation.address), Data(part.to_vec()).to_string()));
                Ok(Bytes::copy_from_slice(part))
            }
            Some(TcpFault::Close) => Err(StreamError::Closed),
            Some(_) => Err(failed(rustix::io::Errno::CONNRESET)),
        }
    }
}

#[async_trait]
impl Pollable for Input {
    async fn ready(&mut self) {
        loop {
            let has_sent = self.0.has_sent.notified();
            let from = self.0.next_to_read(&mut self.0.place.lock()).map(|(_, from)| from);
            match from {
                Some(from) => return from.reached().await,
                None => has_sent.await,
            }
        }
    }
}

#[async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {}
}

#[async_trait]
impl OutputStream for Output {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let (conversation, script) = (&self.0, &self.0.script);
        let (sending, killed) = (conversation.describe_send(&bytes), || StreamError::trap("killed"));
        if script.kills_at_point("before", &sending) {
            return Err(killed());
        }
        let (mut place, mut rest) = (conversation.place.lock(), &bytes[..]);
        while !rest.is_empty() {
            let wanted =
                conversation.talk.get(place.sent_at.len()).map_or(&[][..], |turn| &turn.send.0[place.sent_of_turn..]);
            let length = wanted.len().min(rest.len());
            if length == 0 || wanted[..length] != rest[..length] {
                let known =
                    if wanted.is_empty() { "no more to send".into() } else { conversation.describe_send(wanted) };
                script.halt_now(conversation.describe_send(rest), known);
                return Ok(());
            }
            rest = &rest[length..];
            place.sent_of_turn += length;
            conversation.pass_finished_sends(&mut place);
        }
        drop(place);
        conversation.has_sent.notify_waiters();
        script.trace(|| (sending.clone(), "sent".into()));
        if script.kills_at_point("after", &sending) { Err(killed()) } else { conversation.check_pipe() }
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.0.check_pipe()
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        self.0.check_pipe().map(|()| WRITE_BYTES)
    }
}

fn failed(errno: rustix::io::Errno) -> StreamError {
    StreamError::LastOperationFailed(io::Error::from(errno).into())
}
