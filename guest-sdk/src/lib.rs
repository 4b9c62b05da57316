//! Write wasm-iterate plugins in Rust.
//!
//! A handler is one function, plain or async. Build it as a `cdylib` with
//! `cargo build --release --target wasm32-wasip2`.
//!
//! ```
//! use wasm_iterate_sdk::{Context, Next, Result, handler, state};
//!
//! fn count(_: Context) -> Result {
//!     let runs = state::get_json::<u64>("runs")?.unwrap_or(0) + 1;
//!     state::set_json("runs", &runs)?;
//!     Ok(if runs < 2 { Next::Wait } else { Next::Done })
//! }
//! handler!(count);
//!
//! // Under a native `cargo test`, a stand-in plays the host.
//! let mut host = wasm_iterate_sdk::testing::TestHost::new();
//! assert_eq!(host.iterate(count), Ok(Next::Wait));
//! assert_eq!(host.iterate(count), Ok(Next::Done));
//! ```
//!
//! What a plugin prints goes to the host's log, and so do the [`log`] crate's records, with their
//! key-value pairs as fields. The SDK installs that logger, so a plugin should install none.

mod bindings;
mod context;
#[doc(hidden)]
pub mod export;
pub mod jobs;
pub mod metrics;
mod outcome;
pub mod postgres;
pub mod state;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
mod time;

/// The host's functions, or in a native test their stand-ins.
#[cfg(target_arch = "wasm32")]
use crate::bindings::real as sys;
pub use crate::context::Context;
pub use crate::outcome::{Failure, Next, Result};
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::fake as sys;
pub use crate::time::{TimedOut, sleep, timeout};
pub use log;

/// An HTTP client over `wasi:http`, for origins that `allow-http` grants.
pub mod http {
    pub use wstd::http::*;

    #[cfg(not(target_arch = "wasm32"))]
    pub use crate::testing::http::Client;
}

/// A socket that waits without holding up the handler's other futures, for what `allow-tcp` and `allow-tls` grant.
///
/// ```no_run
/// use wasm_iterate_sdk::net::{AsyncRead, AsyncWrite, TcpStream};
///
/// async fn ping() -> std::io::Result<usize> {
///     let mut socket = TcpStream::connect("cache.internal:6379").await?;
///     socket.write_all(b"PING\r\n").await?;
///     socket.read(&mut [0; 64]).await
/// }
/// ```
pub mod net {
    pub use wstd::io::{AsyncRead, AsyncWrite};
    pub use wstd::net::TcpStream;
}
