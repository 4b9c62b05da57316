//! Streams that carry a plugin's plain bytes over TLS.
//!
//! They encrypt in the plugin's own calls, with no task or queue between. So what a plugin has written is with the
//! kernel, as it is for a plain socket, and outlasts the instance.

use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, ClientConnection};
use wasmtime_wasi::p2::pipe::ClosedInputStream;
use wasmtime_wasi::p2::{
    DynInputStream, DynOutputStream, InputStream, OutputStream, Pollable, StreamError, StreamResult,
};

const PART_BYTES: usize = 32 << 10;
const LINGER: Duration = Duration::from_secs(1);

/// What the two streams of a socket share.
pub struct Channel {
    tls: Mutex<ClientConnection>,
    /// A plugin makes one call at a time, so only two waits in one poll can meet at this lock.
    wire: tokio::sync::Mutex<DynOutputStream>,
    has_lost_a_stream: AtomicBool,
    /// The wire of an input that was dropped before it had given anything.
    unheard: Mutex<Option<DynInputStream>>,
}

struct Input {
    channel: Arc<Channel>,
    wire: DynInputStream,
    undecrypted: Bytes,
    unread: Bytes,
    has_heard: bool,
    /// Why nothing follows `unread`.
    ending: Option<StreamError>,
}

struct Output(Arc<Channel>);

pub async fn connect(
    config: Arc<ClientConfig>,
    server_name: &str,
    input: DynInputStream,
    output: DynOutputStream,
) -> anyhow::Result<(Arc<Channel>, (DynInputStream, DynOutputStream))> {
    let mut tls = ClientConnection::new(config, ServerName::try_from(server_name.to_owned())?)?;
    tls.set_buffer_limit(None);
    let channel = Arc::new(Channel {
        tls: Mutex::new(tls),
        wire: output.into(),
        has_lost_a_stream: false.into(),
        unheard: None.into(),
    });
    let (undecrypted, unread, ending) = Default::default();
    let mut input = Input { channel: channel.clone(), wire: input, undecrypted, unread, has_heard: false, ending };
    loop {
        let is_handshaking = channel.tls.lock().is_handshaking();
        channel.send_records().await.map_err(|_| not_tls("it closed the connection"))?;
        if !is_handshaking {
            return Ok((channel.clone(), (Box::new(input), Box::new(Output(channel)))));
        }
        if input.undecrypted.is_empty() {
            input.undecrypted =
                input.wire.blocking_read(PART_BYTES).await.map_err(|_| not_tls("it closed the connection"))?;
        }
        input.decrypt().map_err(|error| match error.downcast_ref() {
            Some(rustls::Error::InvalidMessage(_)) => not_tls("its answer was not TLS"),
            Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                anyhow!(crate::tls::UNKNOWN_ISSUER)
            }
            _ => error,
        })?;
    }
}

pub fn not_tls(what: &str) -> anyhow::Error {
    anyhow!("{what}; if it does not start with TLS on that port, grant it with allow-tcp")
}

impl Channel {
    /// Tells the server that what it has had is all, and was not cut short.
    pub async fn close(&self) {
        self.tls.lock().send_close_notify();
        let _already_gone = self.send_records().await;
    }

    /// A server sends tickets after the handshake, and if the socket has closed by then, it drops what it has yet to
    /// read. So one that has only been written to stays open until the server has closed too.
    async fn lose_stream(&self) {
        let is_last = self.has_lost_a_stream.swap(true, Relaxed);
        let unheard = if is_last { self.unheard.lock().take() } else { None };
        if let Some(mut wire) = unheard {
            let drain = async { while wire.blocking_read(PART_BYTES).await.is_ok() {} };
            let _it_has_had_its_time = tokio::time::timeout(LINGER, drain).await;
        }
    }

    async fn send_records(&self) -> StreamResult<()> {
        let records = self.take_records()?;
        self.wire.lock().await.blocking_write_and_flush(records).await
    }

    fn take_records(&self) -> StreamResult<Bytes> {
        let (mut tls, mut records) = (self.tls.lock(), Vec::new());
        while tls.wants_write() {
            tls.write_tls(&mut records).map_err(failed)?;
        }
        Ok(records.into())
    }

    fn wire(&self) -> StreamResult<tokio::sync::MutexGuard<'_, DynOutputStream>> {
        self.wire.try_lock().map_err(failed)
    }
}

impl Input {
    /// Takes in some of what has come.
    fn decrypt(&mut self) -> anyhow::Result<()> {
        let mut tls = self.channel.tls.lock();
        let taken = tls.read_tls(&mut &self.undecrypted[..])?;
        self.undecrypted.advance(taken);
        tls.process_new_packets()?;
        Ok(())
    }

    /// Goes as far as it can without waiting, and says whether a read now has something to tell.
    fn fill(&mut self) -> bool {
        while self.unread.is_empty() && self.ending.is_none() {
            match self.step() {
                Ok(true) => {}
                Ok(false) => return false,
                Err(ending) => self.ending = Some(ending),
            }
        }
        true
    }

    /// False if it must wait for the server.
    fn step(&mut self) -> StreamResult<bool> {
        let mut plain = Vec::new();
        let outcome = self.channel.tls.lock().reader().read_to_end(&mut plain);
        match outcome {
            _ if !plain.is_empty() => self.unread = plain.into(),
            Ok(_) => return Err(StreamError::Closed),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(failed(error)),
            Err(_) if !self.undecrypted.is_empty() => {
                self.decrypt().map_err(|error| failed(std::io::Error::other(error)))?
            }
            Err(_) => {
                // Many servers close without a word, so that is an end here, as it is for a plain socket.
                self.undecrypted = self.wire.read(PART_BYTES)?;
                return Ok(!self.undecrypted.is_empty());
            }
        }
        Ok(true)
    }
}

#[async_trait]
impl InputStream for Input {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        if self.fill() && self.unread.is_empty() {
            return Err(self.ending.replace(StreamError::Closed).unwrap_or(StreamError::Closed));
        }
        self.has_heard |= !self.unread.is_empty();
        Ok(self.unread.split_to(size.min(self.unread.len())))
    }

    async fn cancel(&mut self) {
        if !self.has_heard {
            *self.channel.unheard.lock() = Some(std::mem::replace(&mut self.wire, Box::new(ClosedInputStream)));
        }
        self.channel.lose_stream().await;
    }
}

#[async_trait]
impl Pollable for Input {
    async fn ready(&mut self) {
        while !self.fill() {
            self.wire.ready().await;
        }
    }
}

#[async_trait]
impl OutputStream for Output {
    fn check_write(&mut self) -> StreamResult<usize> {
        // Half leaves room for what TLS adds.
        Ok((self.0.wire()?.check_write()? / 2).min(PART_BYTES))
    }

    fn write(&mut self, plain: Bytes) -> StreamResult<()> {
        if plain.len() > PART_BYTES {
            return Err(StreamError::trap("it wrote more than check-write allowed"));
        }
        self.0.tls.lock().writer().write_all(&plain).map_err(failed)?;
        self.0.wire()?.write(self.0.take_records()?)
    }

    fn flush(&mut self) -> StreamResult<()> {
        self.0.wire()?.flush()
    }

    async fn cancel(&mut self) {
        let mut wire = self.0.wire.lock().await;
        self.0.tls.lock().send_close_notify();
        if let (Ok(1..), Ok(close_notify)) = (wire.check_write(), self.0.take_records()) {
            let _already_gone = wire.write(close_notify);
        }
        self.0.lose_stream().await;
        wire.cancel().await;
    }
}

#[async_trait]
impl Pollable for Output {
    async fn ready(&mut self) {
        self.0.wire.lock().await.ready().await;
    }
}

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> StreamError {
    StreamError::LastOperationFailed(error.into())
}
