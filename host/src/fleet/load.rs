//! The two indicators that throttling follows.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::clock::Moment;

/// The load that one loop puts on its database, which `db-time-budget` and `db-connection-budget`
/// are compared with. The host feeds it for a plugin; a native handler feeds it itself.
#[derive(Clone, Debug, Default)]
pub struct DatabaseLoad(Arc<Mutex<Meter>>);

/// Counts as database time for as long as it lives.
#[derive(Debug)]
#[must_use = "time is counted until the timer is dropped"]
pub struct QueryTimer(DatabaseLoad);

/// Running totals since the loop was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Totals {
    pub time: Duration,
    pub connection_sum: u64,
    pub connection_samples: u64,
}

impl DatabaseLoad {
    /// Starts timing a query. The time counts as it passes, so a long query weighs on every window it spans.
    pub fn time_query(&self) -> QueryTimer {
        self.up_to_date(|meter| meter.running += 1);
        QueryTimer(self.clone())
    }

    /// Adds database time that was measured some other way.
    pub fn add_time(&self, time: Duration) {
        self.up_to_date(|meter| meter.totals.time = meter.totals.time.saturating_add(time));
    }

    /// Reports how many of the loop's connections are active on the server now, from all hosts.
    /// A window's samples are averaged; a window without any leaves the indicator unknown.
    pub fn sample_connections(&self, active: u32) {
        let totals = &mut self.0.lock().totals;
        totals.connection_sum += u64::from(active);
        totals.connection_samples += 1;
    }

    pub(crate) fn totals(&self) -> Totals {
        self.up_to_date(|meter| meter.totals)
    }

    fn up_to_date<T>(&self, then: impl FnOnce(&mut Meter) -> T) -> T {
        let (mut meter, now) = (self.0.lock(), Moment::now());
        let accrued = now.since(meter.counted_until).saturating_mul(meter.running);
        meter.totals.time = meter.totals.time.saturating_add(accrued);
        meter.counted_until = now;
        then(&mut meter)
    }
}

impl Drop for QueryTimer {
    fn drop(&mut self) {
        self.0.up_to_date(|meter| meter.running -= 1);
    }
}

impl Totals {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            time: self.time.saturating_sub(earlier.time),
            connection_sum: self.connection_sum.saturating_sub(earlier.connection_sum),
            connection_samples: self.connection_samples.saturating_sub(earlier.connection_samples),
        }
    }

    pub fn add(&mut self, more: Self) {
        self.time = self.time.saturating_add(more.time);
        self.connection_sum = self.connection_sum.saturating_add(more.connection_sum);
        self.connection_samples = self.connection_samples.saturating_add(more.connection_samples);
    }
}

impl From<Totals> for crate::policy::throttle::Usage {
    fn from(totals: Totals) -> Self {
        let mean = totals.connection_sum as f64 / totals.connection_samples as f64;
        Self { db_time: totals.time, connections: (totals.connection_samples > 0).then_some(mean) }
    }
}

#[derive(Debug, Default)]
struct Meter {
    totals: Totals,
    running: u32,
    counted_until: Moment,
}
