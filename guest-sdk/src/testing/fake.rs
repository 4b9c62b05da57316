//! The host's functions, answered from the [`TestHost`] of this thread.

use std::cell::RefCell;
use std::task::Poll;
use std::time::{Duration, Instant};

pub use futures_lite::future::block_on;

use super::TestHost;

thread_local!(pub static HOST: RefCell<TestHost> = RefCell::default());

pub async fn sleep(duration: Duration) {
    let (start, mut alarm_is_set) = (Instant::now(), false);
    std::future::poll_fn(|cx| {
        if start.elapsed() >= duration {
            return Poll::Ready(());
        }
        if !std::mem::replace(&mut alarm_is_set, true) {
            let waker = cx.waker().clone();
            std::thread::spawn(move || {
                std::thread::sleep(duration);
                waker.wake();
            });
        }
        Poll::Pending
    })
    .await;
}

pub async fn finish(pending: postgres::Pending) -> postgres::Pending {
    pending
}

pub mod host {
    use super::{Duration, HOST};

    pub fn touch_watchdog() {
        HOST.with_borrow_mut(|host| host.touches += 1);
    }

    pub fn stop_requested() -> bool {
        HOST.with_borrow(|host| host.stop_requested)
    }

    pub fn time_left_ms() -> Option<u64> {
        HOST.with_borrow(|host| host.time_left.map(crate::context::milliseconds))
    }

    pub fn retry_after_ms(ms: u64) {
        HOST.with_borrow_mut(|host| host.retry_after = host.retry_after.max(Duration::from_millis(ms)));
    }
}

pub mod schedule {
    use std::time::SystemTime;

    pub fn scheduled_for_ms() -> Option<i64> {
        let since = super::HOST.with_borrow(|host| host.scheduled_for)?.duration_since(SystemTime::UNIX_EPOCH);
        Some(since.map_or_else(|before| -(before.duration().as_millis() as i64), |after| after.as_millis() as i64))
    }
}

pub mod state {
    use super::HOST;
    use crate::bindings::wasm_iterate::plugin::state::Error;

    pub fn get(key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(HOST.with_borrow(|host| host.staged.get(key).cloned()))
    }

    pub fn keys(prefix: &str, after: Option<&str>, limit: u32) -> Result<Vec<String>, Error> {
        let wanted = |key: &&String| key.starts_with(prefix) && Some(key.as_str()) > after;
        Ok(HOST.with_borrow(|host| host.staged.keys().filter(wanted).take(limit as usize).cloned().collect()))
    }

    pub fn set(key: &str, value: &[u8]) -> Result<(), Error> {
        HOST.with_borrow_mut(|host| host.staged.insert(key.into(), value.into()));
        Ok(())
    }

    pub fn delete(key: &str) -> Result<(), Error> {
        HOST.with_borrow_mut(|host| host.staged.remove(key));
        Ok(())
    }

    pub fn checkpoint() -> Result<(), Error> {
        super::host::touch_watchdog();
        HOST.with_borrow_mut(|host| host.state = host.staged.clone());
        Ok(())
    }
}

pub mod telemetry {
    use super::HOST;
    use crate::bindings::wasm_iterate::plugin::telemetry::Level;

    pub fn log(level: Level, message: &str, fields: &[(String, String)]) {
        eprintln!("{level:?} {message} {fields:?}");
    }

    pub fn counter_add(name: &str, labels: &[(String, String)], amount: f64) {
        HOST.with_borrow_mut(|host| *host.metrics.entry(series(name, labels)).or_default() += amount);
    }

    pub fn gauge_set(name: &str, labels: &[(String, String)], value: f64) {
        HOST.with_borrow_mut(|host| host.metrics.insert(series(name, labels), value));
    }

    fn series(name: &str, labels: &[(String, String)]) -> String {
        let mut labels: Vec<_> = labels.iter().map(|(name, value)| format!("{name}={value}")).collect();
        labels.sort();
        if labels.is_empty() { name.into() } else { format!("{name}{{{}}}", labels.join(",")) }
    }
}

pub mod postgres {
    pub use self::query as execute;
    use super::HOST;
    use crate::bindings::wasm_iterate::postgres::client::{Error, Rows, Value};

    pub type Pending = Result<Rows, Error>;

    pub fn query(sql: &str, params: &[Value]) -> Pending {
        let rows = HOST.with_borrow_mut(|host| host.database.as_mut().map(|answer| answer(sql, params)));
        let rows = rows.ok_or(Error::Denied)?.map_err(Error::Server)?;
        let columns = rows.first().map_or_default(|row| row.columns.to_vec());
        Ok(Rows { columns, count: rows.len() as u64, rows: rows.into_iter().map(|row| row.cells).collect() })
    }

    /// No period passes in a test.
    pub fn repeat(_: &str, _: &[Value], _: u32) {}

    pub struct Transaction;

    impl Transaction {
        pub fn new() -> Self {
            Self
        }

        pub fn query(&self, sql: &str, params: &[Value]) -> Pending {
            query(sql, params)
        }

        pub fn execute(&self, sql: &str, params: &[Value]) -> Pending {
            query(sql, params)
        }

        pub fn commit(&self) -> Pending {
            query("commit", &[])
        }

        pub fn rollback(&self) -> Pending {
            query("rollback", &[])
        }
    }
}
