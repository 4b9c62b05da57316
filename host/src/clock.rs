//! The one clock. Monotonic time is a plain number, so that it fits an atomic and a test can invent it.

use std::ops::Add;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

/// One instant on both clocks, as pure code is given it. The wall clock may jump either way.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub moment: Moment,
    pub wall: Timestamp,
}

impl Now {
    pub fn read() -> Self {
        Self { moment: Moment::now(), wall: Timestamp::now() }
    }

    /// What the wall clock shows at `moment`, unless it is too far off to say.
    pub fn wall_at(self, moment: Moment) -> Option<Timestamp> {
        let ahead = i64::try_from(moment.0).ok()? - i64::try_from(self.moment.0).ok()?;
        self.wall.checked_add(SignedDuration::from_nanos(ahead)).ok()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum WallClock {
    System,
    /// It keeps pace with the monotonic clock, from this instant on.
    Virtual(Now),
}

impl WallClock {
    pub fn now(self) -> Now {
        let Self::Virtual(start) = self else { return Now::read() };
        let moment = Moment::now();
        Now { moment, wall: start.wall_at(moment).unwrap_or(Timestamp::MAX) }
    }
}

/// A point on the monotonic clock, in nanoseconds. Arithmetic saturates at [`Moment::NEVER`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Moment(u64);

impl Moment {
    pub const ZERO: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    /// It follows Tokio's clock, so that a program can test its loops with time paused. It is always after `ZERO`.
    #[inline]
    pub fn now() -> Self {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let passed = START.elapsed();
        Self(passed.as_secs() * 1_000_000_000 + u64::from(passed.subsec_nanos()) + 1)
    }

    /// The end of a time limit that starts here, where a limit of zero is off.
    #[inline]
    pub fn limited_by(self, limit: Duration) -> Self {
        if limit.is_zero() { Self::NEVER } else { self + limit }
    }

    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// Completes at this moment, and never before it.
    pub async fn reached(self) {
        if self == Self::NEVER {
            return std::future::pending().await;
        }
        loop {
            match self.since(Self::now()) {
                Duration::ZERO => return,
                left => tokio::time::sleep(left).await,
            }
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

/// A [`Moment`] shared between threads. It orders no other memory.
#[derive(Debug, Default)]
pub struct AtomicMoment(AtomicU64);

impl AtomicMoment {
    pub fn new(moment: Moment) -> Self {
        Self(AtomicU64::new(moment.0))
    }

    #[inline]
    pub fn get(&self) -> Moment {
        Moment(self.0.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn set(&self, moment: Moment) {
        self.0.store(moment.0, Ordering::Relaxed);
    }
}
