//! Runs a handler under a native `cargo test`, against a stand-in for the host.
//!
//! State lives in memory and commits as it would for real. Queries and requests get the answers
//! that the test gives.

pub(crate) mod fake;
pub(crate) mod http;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use crate::export::Handler;
use crate::http::{Body, ErrorCode, Request, Response};
use crate::postgres::{Row, ServerError, Value};
use crate::{Context, Result};

type Database = Box<dyn FnMut(&str, &[Value]) -> Result<Vec<Row>, ServerError>>;
type Network = Box<dyn FnMut(Request<Vec<u8>>) -> Result<Response<Body>, ErrorCode>>;

/// A stand-in for the host. Set its fields before an iteration, and look at them after.
#[derive(Default)]
pub struct TestHost {
    /// What has been committed.
    pub state: BTreeMap<String, Vec<u8>>,
    /// What [`Context::stop_requested`] says.
    pub stop_requested: bool,
    /// What [`Context::time_left`] says.
    pub time_left: Option<Duration>,
    /// What [`Context::scheduled_for`] says.
    pub scheduled_for: Option<SystemTime>,
    /// How often the watchdog has been touched.
    pub touches: u64,
    /// The wait that the last iteration asked for, should it fail.
    pub retry_after: Duration,
    /// Counters and gauges by name, each with its labels sorted: `jobs{outcome=ok}`.
    pub metrics: BTreeMap<String, f64>,
    database: Option<Database>,
    network: Option<Network>,
    staged: BTreeMap<String, Vec<u8>>,
    iterations: u64,
    failures: u32,
}

impl TestHost {
    /// A host with empty state and no database.
    pub fn new() -> Self {
        Self::default()
    }

    /// Answers each statement, `commit` and `rollback` too, with rows. Their number is also its count.
    pub fn on_query(&mut self, answer: impl FnMut(&str, &[Value]) -> Result<Vec<Row>, ServerError> + 'static) {
        self.database = Some(Box::new(answer));
    }

    /// Answers each request of [`http::Client`](crate::http::Client).
    pub fn on_request(&mut self, answer: impl FnMut(Request<Vec<u8>>) -> Result<Response<Body>, ErrorCode> + 'static) {
        self.network = Some(Box::new(answer));
    }

    /// Runs one iteration of a plain or async handler.
    pub fn iterate<Kind>(&mut self, handler: impl Handler<Kind>) -> Result {
        self.iterations += 1;
        self.staged = self.state.clone();
        self.retry_after = Duration::ZERO;
        let context = Context { iteration: self.iterations, lane: 0, consecutive_failures: self.failures };
        fake::HOST.set(std::mem::take(self));
        let outcome = handler.call(context);
        *self = fake::HOST.take();
        self.failures = if outcome.is_ok() { 0 } else { self.failures + 1 };
        if outcome.is_ok() {
            self.state = std::mem::take(&mut self.staged);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Failure, Next, sleep, state, timeout};

    #[test]
    fn a_failure_keeps_only_what_was_checkpointed() {
        let mut host = TestHost::new();
        let outcome = host.iterate(|_| -> Result {
            state::set("kept", "1")?;
            state::checkpoint()?;
            state::set("lost", "2")?;
            Ok(Next::After(Duration::from_secs("soon".parse()?)))
        });
        assert_eq!(outcome, Err(Failure::retry("invalid digit found in string")));
        assert_eq!(host.state.keys().collect::<Vec<_>>(), ["kept"]);
    }

    #[test]
    fn a_handler_reads_the_time_that_the_test_gives() {
        let mut host = TestHost::new();
        for time in [None, Some(SystemTime::UNIX_EPOCH + Duration::from_millis(1_800_000_000_001))] {
            host.scheduled_for = time;
            let outcome = host.iterate(move |context: Context| -> Result {
                Err(Failure::retry(format!("{:?}", context.scheduled_for())))
            });
            assert_eq!(outcome, Err(Failure::retry(format!("{time:?}"))));
        }
    }

    #[test]
    fn requests_get_the_answers_that_the_test_gives() {
        let handler = |_| async {
            let request = Request::post("https://api.example.com/echo").body("ping")?;
            let mut response = crate::http::Client::new().send(request).await?;
            state::set("reply", response.body_mut().str_contents().await?)?;
            Ok(Next::Wait)
        };
        let mut host = TestHost::new();
        assert!(host.iterate(handler).is_err_and(|failure| failure.to_string().contains("Denied")));
        host.on_request(|request| Ok(Response::new([request.uri().path().as_bytes(), request.body()].concat().into())));
        assert_eq!(host.iterate(handler), Ok(Next::Wait));
        assert_eq!(host.state["reply"], b"/echoping");
    }

    #[test]
    fn timeout_works_natively() {
        let outcome = TestHost::new().iterate(|_| async {
            timeout(Duration::from_secs(60), sleep(Duration::from_millis(1))).await?;
            Ok(timeout(Duration::from_millis(1), std::future::pending()).await?)
        });
        assert_eq!(outcome, Err(Failure::retry("timed out after 1ms")));
    }
}
