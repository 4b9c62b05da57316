//! What is said on a socket, as it goes into a recording.

use std::net::SocketAddr;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime_wasi::p2::bindings::sockets::network::ErrorCode;
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};

use super::Streams;
use crate::recording::{Note, Recorder};
use crate::scenario::{Talk, TcpAnswer, TcpFault, TimeLength};

/// What a turn is taken to cost beside its data.
const TURN_BYTES: usize = 64;

#[derive(Clone)]
pub struct NotedSocket(Arc<Mutex<Conversation>>);

struct Conversation {
    recorder: Arc<Recorder>,
    address: SocketAddr,
    note: Option<Note<TcpAnswer>>,
    /// How long after the note's start the last thing was said.
    last_said: TimeLength,
}

struct Noted<S> {
    stream: S,
    socket: NotedSocket,
}

impl NotedSocket {
    pub fn open(recorder: &Arc<Recorder>, address: SocketAddr) -> Self {
        let note = open_note(recorder, address, Some(TcpFault::Silence));
        Self(Arc::new(Mutex::new(Conversation {
            recorder: recorder.clone(),
            address,
            note,
            last_said: TimeLength::default(),
        })))
    }

    pub fn connected(&self, error: Option<ErrorCode>) {
        let fault = match error {
            None => None,
            Some(ErrorCode::WouldBlock | ErrorCode::NotInProgress) => return,
            Some(ErrorCode::ConnectionReset) => Some(TcpFault::Reset),
            Some(ErrorCode::Timeout) => Some(TcpFault::ConnectTimeout),
            Some(ErrorCode::RemoteUnreachable) => Some(TcpFault::Unroutable),
            Some(ErrorCode::ConnectionAborted) => Some(TcpFault::BadTls),
            Some(_) => Some(TcpFault::Refused),
        };
        self.say(0, |call, after| {
            call.after = after;
            call.fault = fault;
        });
    }

    pub fn streams(&self, (input, output): Streams) -> Streams {
        (
            Box::new(Noted { stream: input, socket: self.clone() }),
            Box::new(Noted { stream: output, socket: self.clone() }),
        )
    }

    /// A connection that an earlier iteration made is noted as a new one.
    fn say(&self, bytes: usize, change: impl FnOnce(&mut TcpAnswer, TimeLength)) {
        let conversation = &mut *self.0.lock();
        if !conversation.note.as_ref().is_some_and(Note::is_current) {
            conversation.note = open_note(&conversation.recorder, conversation.address, None);
            conversation.last_said = TimeLength::default();
        }
        if let Some(note) = &conversation.note {
            let before = std::mem::replace(&mut conversation.last_said, note.waited());
            note.update(bytes, |call| change(call, TimeLength(conversation.last_said.0.saturating_sub(before.0))));
        }
    }

    /// What is sent or received in a row is kept in one piece, so that a secret in it is found whole.
    fn add_to_talk(&self, bytes: usize, starts_turn: fn(&Talk) -> bool, change: impl FnOnce(&mut Talk, TimeLength)) {
        self.say(bytes, |call, after| {
            if call.talk.last().is_none_or(starts_turn) {
                call.talk.push(Talk::default());
            }
            if let Some(turn) = call.talk.last_mut() {
                change(turn, after);
            }
        });
    }

    fn note_end(&self, error: &StreamError) {
        let fault = if matches!(error, StreamError::Closed) { TcpFault::Close } else { TcpFault::Reset };
        self.add_to_talk(0, |_| false, |turn, _| _ = turn.fault.get_or_insert(fault));
    }
}

fn open_note(recorder: &Arc<Recorder>, address: SocketAddr, fault: Option<TcpFault>) -> Option<Note<TcpAnswer>> {
    recorder.open(
        |scenario| &mut scenario.tcp,
        0,
        || TcpAnswer { address: address.to_string(), fault, ..TcpAnswer::default() },
    )
}

#[async_trait]
impl InputStream for Noted<Box<dyn InputStream>> {
    fn read(&mut self, most: usize) -> StreamResult<Bytes> {
        let bytes = self.stream.read(most).inspect_err(|error| self.socket.note_end(error))?;
        if !bytes.is_empty() {
            self.socket.add_to_talk(
                bytes.len(),
                |turn| turn.fault.is_some(),
                |turn, after| {
                    if turn.receive.0.is_empty() {
                        turn.after = after;
                    }
                    turn.receive.0.extend_from_slice(&bytes);
                },
            );
        }
        Ok(bytes)
    }

    async fn cancel(&mut self) {
        self.stream.cancel().await;
    }
}

#[async_trait]
impl OutputStream for Noted<Box<dyn OutputStream>> {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        let starts_turn = |turn: &Talk| !turn.receive.0.is_empty() || turn.fault.is_some();
        self.socket.add_to_talk(TURN_BYTES + bytes.len(), starts_turn, |turn, _| turn.send.0.extend_from_slice(&bytes));
        self.stream.write(bytes).inspect_err(|_| self.note_failed_write())
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.stream.flush().inspect_err(|_| self.note_failed_write())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        self.stream.check_write().inspect_err(|_| self.note_failed_write())
    }

    async fn cancel(&mut self) {
        self.stream.cancel().await;
    }
}

impl Noted<Box<dyn OutputStream>> {
    fn note_failed_write(&self) {
        self.socket.add_to_talk(
            0,
            |turn| turn.fault == Some(TcpFault::Close),
            |turn, _| turn.fault = Some(TcpFault::BrokenPipe),
        );
    }
}

#[async_trait]
impl<S: Pollable> Pollable for Noted<S> {
    async fn ready(&mut self) {
        self.stream.ready().await;
    }
}
