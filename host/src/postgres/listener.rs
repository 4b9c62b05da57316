//! A connection that listens for notifications, and is known to get them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::error::Error;
use super::pool::{Pool, Pooled};
use super::statement::Statement;

/// How long a notification to itself may take before the host concludes that none can arrive.
const SELF_TEST_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Listener {
    connection: Pooled,
    /// How long the server may take to answer.
    time_limit: Duration,
    last_heard: Instant,
}

pub enum ListenError {
    ConnectionLost(String),
    /// As behind a pooler in transaction mode.
    NothingArrives,
}

impl ListenError {
    /// How long to do without notifications where none arrives, in case it was only a slow moment.
    pub const RETRY_WAIT: Duration = Duration::from_mins(10);
}

impl Listener {
    /// The pool needs room for a second connection, which sends the trial and is then closed.
    pub async fn open(pool: &Arc<Pool>, time_limit: Duration) -> Result<Self, ListenError> {
        let connection = pool.get().await.map_err(lost)?;
        let mut listener = Self { connection, time_limit, last_heard: Instant::now() };
        let trial = format!("wasm_iterate_trial_{:016x}", crate::digest::unique_number());
        listener.listen(&trial).await?;
        let sent = in_time(time_limit, pool.run(&Statement::new(&format!("notify {trial}"), []))).await;
        pool.retire_all();
        sent?;
        let arrived = timeout(SELF_TEST_TIMEOUT, listener.connection.notification()).await;
        arrived.map_err(|_| ListenError::NothingArrives)?.map_err(lost)?;
        Ok(listener)
    }

    pub async fn listen(&mut self, channel: &str) -> Result<(), ListenError> {
        self.run(&format!("listen {}", quoted(channel))).await
    }

    pub async fn unlisten(&mut self, channel: &str) -> Result<(), ListenError> {
        self.run(&format!("unlisten {}", quoted(channel))).await
    }

    /// Waits for a channel and a payload. `None` means that it is time to [`check`](Self::check). Dropping the future
    /// loses nothing.
    pub async fn next(&mut self, longest_silence: Duration) -> Result<Option<(String, String)>, ListenError> {
        let heard = timeout_at(self.last_heard + longest_silence, self.connection.notification()).await;
        self.last_heard = Instant::now();
        heard.ok().transpose().map_err(lost)
    }

    /// Silence may be a connection that was dropped without a word.
    pub async fn check(&mut self) -> Result<(), ListenError> {
        self.run("select").await
    }

    /// Whether a notification came while it was not in [`Self::next`], since this was last asked.
    pub fn has_missed_any(&mut self) -> bool {
        self.connection.take_skipped_notification()
    }

    async fn run(&mut self, sql: &str) -> Result<(), ListenError> {
        in_time(self.time_limit, self.connection.run(&Statement::new(sql, []))).await
    }
}

fn quoted(name: &str) -> String {
    postgres_protocol::escape::escape_identifier(name)
}

fn lost(error: Error) -> ListenError {
    ListenError::ConnectionLost(error.to_string())
}

async fn in_time<T>(time_limit: Duration, call: impl Future<Output = Result<T, Error>>) -> Result<(), ListenError> {
    let answer =
        timeout(time_limit, call).await.map_err(|_| ListenError::ConnectionLost("it did not answer".into()))?;
    answer.map(drop).map_err(lost)
}
