//! Turns what a plugin prints into events, a line at a time.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError, StreamResult};

use super::InstanceContext;
use super::unit::{Capability, GrantContext};
use crate::error::Error;
use crate::event::EventKind;
use crate::outcome::Failure;
use crate::scenario::StepKind;
use crate::text::MAX_LINE;

/// The most that one write may hold. Between writes, a plugin waits for the log.
const WRITE_BYTES: usize = 4096;
const STDERR_TAIL_LINES: usize = 12;
const STREAMS: [&str; 2] = ["stdout", "stderr"];
const STDERR: usize = 1;

pub struct Output(Arc<Printer>);

struct Printer {
    instance: Arc<InstanceContext>,
    /// Whether this iteration has printed anything.
    used: AtomicBool,
    text: Mutex<Text>,
}

#[derive(Default)]
struct Text {
    unfinished: [Lines; 2],
    /// The end of this iteration's standard error, where a panic's text is.
    stderr_tail: VecDeque<String>,
}

impl Capability for Output {
    type Grant = ();

    fn grant(_: &GrantContext<'_>, _: Option<&()>) -> Result<(), Error> {
        Ok(())
    }

    async fn attach((): &(), instance: &Arc<InstanceContext>, wasi: &mut WasiCtxBuilder) -> Result<Self, Failure> {
        let printer = Arc::new(Printer { instance: instance.clone(), used: false.into(), text: Mutex::default() });
        let stream = |index| Stream { printer: printer.clone(), index, permit: 0 };
        wasi.stdout(stream(0)).stderr(stream(STDERR));
        Ok(Self(printer))
    }
}

impl Output {
    /// Emits unfinished lines, and gives the last lines of the iteration's standard error.
    #[inline]
    pub fn flush(&self) -> Vec<String> {
        let printer = &self.0;
        if !printer.used.load(Relaxed) {
            return Vec::new();
        }
        printer.used.store(false, Relaxed);
        let Text { unfinished, mut stderr_tail } = std::mem::take(&mut *printer.text.lock());
        for (index, lines) in unfinished.iter().enumerate().filter(|(_, lines)| !lines.0.is_empty()) {
            printer.emit(index, &lines.0, &mut stderr_tail);
        }
        stderr_tail.into()
    }
}

impl Printer {
    fn write(&self, index: usize, bytes: &[u8]) {
        self.used.store(true, Relaxed);
        self.instance.inputs.step(StepKind::Print, || 0);
        let Text { unfinished, stderr_tail } = &mut *self.text.lock();
        unfinished[index].push(bytes, |line| self.emit(index, line, stderr_tail));
    }

    fn emit(&self, index: usize, line: &[u8], stderr_tail: &mut VecDeque<String>) {
        let message = String::from_utf8_lossy(line).into_owned();
        if index == STDERR && !message.trim().is_empty() {
            stderr_tail.drain(..(stderr_tail.len() + 1).saturating_sub(STDERR_TAIL_LINES));
            stderr_tail.push_back(message.clone());
        }
        self.instance.clock.emit(EventKind::Output { stream: STREAMS[index], message });
    }
}

/// The start of a line whose end has not come yet.
#[derive(Default)]
struct Lines(Vec<u8>);

impl Lines {
    fn push(&mut self, bytes: &[u8], mut emit: impl FnMut(&[u8])) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let ended = piece.strip_suffix(b"\n");
            self.0.extend_from_slice(ended.unwrap_or(piece));
            while self.0.len() > MAX_LINE {
                let starts_a_character = |at: &usize| self.0[*at] & 0xc0 != 0x80;
                let cut = (MAX_LINE - 3..=MAX_LINE).rev().find(starts_a_character).unwrap_or(MAX_LINE);
                emit(self.0.drain(..cut).as_slice());
            }
            if ended.is_some() {
                emit(self.0.trim_suffix(b"\r"));
                self.0.clear();
            }
        }
    }
}

/// Writes straight through. WASI's own adapter buffers in a task that dies with the store, and can lose a panic's text.
#[derive(Clone)]
struct Stream {
    printer: Arc<Printer>,
    index: usize,
    /// What is left of the bytes that it was last told it may write.
    permit: usize,
}

impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        // Writing without asking is harmless until the log falls behind. Then it would fill memory.
        if bytes.len() > self.permit && self.printer.instance.clock.events().backlog().is_some() {
            return Err(StreamError::trap("wrote more to standard output or error than check-write allowed"));
        }
        self.permit = self.permit.saturating_sub(bytes.len());
        self.printer.write(self.index, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        self.permit = if self.printer.instance.clock.events().backlog().is_some() { 0 } else { WRITE_BYTES };
        Ok(self.permit)
    }

    // Other lanes can fill the log again between `ready` and `check_write`, and the default traps after ten tries.
    fn write_ready<'a: 'f, 'f>(&'a mut self) -> Pin<Box<dyn Future<Output = StreamResult<usize>> + Send + 'f>> {
        Box::pin(async {
            self.ready().await;
            self.permit = WRITE_BYTES;
            Ok(self.permit)
        })
    }
}

#[async_trait::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {
        self.printer.instance.wait_for_log().await;
    }
}

impl StdoutStream for Stream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl tokio::io::AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.printer.write(self.index, bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::testing::seeded() })]

        #[test]
        fn lines_are_bounded_whole_characters_and_lose_nothing(
            runs in prop::collection::vec(("[a€𝄞\n]", prop_oneof![1..4usize, 4000..9000usize]), 0..8),
            chunk in 1..WRITE_BYTES,
        ) {
            let text: String = runs.iter().map(|(character, count)| character.repeat(*count)).collect();
            let (mut lines, mut seen) = (Lines::default(), String::new());
            for piece in text.as_bytes().chunks(chunk).chain([&b"\n"[..]]) {
                lines.push(piece, |line| {
                    assert!(line.len() <= MAX_LINE);
                    seen += str::from_utf8(line).unwrap();
                });
            }
            prop_assert_eq!(seen, text.replace('\n', ""));
        }
    }
}
