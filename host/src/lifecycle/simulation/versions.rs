//! Made-up code and settings, and what their iterations come to.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use crate::config::{LoopSettings, OnGiveUp};
use crate::lifecycle::Version;
use crate::outcome::{Failure, Next, Outcome, Reason};
use crate::policy::catch_up::CatchUp;
use crate::policy::rate::Rate;
use crate::policy::schedule::Schedule;

#[derive(Clone)]
pub struct FakeVersion {
    pub digest: &'static str,
    pub settings: Arc<LoopSettings>,
}

const CODES: [&str; 6] = ["good", "also good", "flaky", "erring", "trapping", "cut off from its database"];

impl FakeVersion {
    pub fn random(random: &mut Rng) -> Self {
        let plain =
            LoopSettings::new("simulated").max_backoff(Duration::from_secs(4)).catch_up_window(Duration::from_secs(8));
        let settings = (0..random.usize(1..8)).fold(plain, |settings, _| changed(settings, random));
        Self { digest: CODES[random.usize(..CODES.len())], settings: Arc::new(settings) }
    }

    /// The same, but for having this schedule.
    pub fn with_schedule(self, schedule: Option<&Schedule>) -> Self {
        match schedule.filter(|schedule| self.settings.schedule.as_ref() != Some(schedule)) {
            Some(schedule) => {
                Self { settings: Arc::new(LoopSettings::clone(&self.settings).schedule(schedule.clone())), ..self }
            }
            None => self,
        }
    }

    /// A version with other code, other settings, both or neither.
    pub fn edited(&self, random: &mut Rng) -> Self {
        let mut new = self.clone();
        if random.bool() {
            new.digest = CODES[random.usize(..CODES.len())];
        }
        if random.bool() {
            new.settings = Arc::new(changed(LoopSettings::clone(&self.settings), random));
        }
        new
    }

    pub fn outcome(&self, random: &mut Rng) -> Outcome {
        let reason = match (self.digest, random.u8(..100)) {
            ("erring", 5..) | ("flaky", 70..) => Reason::Error,
            ("trapping", 10..) | ("flaky", 60..) => Reason::Trap,
            ("cut off from its database", 10..) | (_, 97..) => Reason::Unavailable,
            ("erring" | "flaky", 0) => Reason::Fatal,
            (_, 1) => Reason::Conflict,
            _ => {
                return Ok(match random.u8(..100) {
                    0 => Next::Done,
                    1..30 => Next::Now,
                    30..40 => Next::After(Duration::from_millis(random.u64(..3) * 700)),
                    _ => Next::Wait,
                });
            }
        };
        Err(Failure::new(reason, "simulated"))
    }
}

fn changed(mut settings: LoopSettings, random: &mut Rng) -> LoopSettings {
    let millis = Duration::from_millis;
    match random.u8(..18) {
        0 | 1 => settings.concurrency = random.u32(1..5),
        2 | 3 => settings.limit = NonZeroU32::new(random.u32(..4)),
        4 | 5 => settings.wait_time = millis([0, 0, 300, 20_000][random.usize(..4)]),
        6 | 7 => settings.max_failures = random.u32(..4),
        8 => settings.schedule = ["* * * * * *", "*/3 * * * * *", "none"][random.usize(..3)].parse().ok(),
        9 => settings.on_give_up = random.choice([OnGiveUp::Restart, OnGiveUp::Restart, OnGiveUp::Stop]),
        10 => settings.singleton = random.bool(),
        11 => settings.db_time_budget = random.bool().then_some(millis(800)),
        12 if random.bool() => settings.rollback = random.bool(),
        12 => settings.fuel = random.u64(..2),
        13 | 14 => settings.catch_up = [CatchUp::Latest, CatchUp::All, CatchUp::None][random.usize(..3)],
        15 => settings.jitter = millis(random.u64(..2) * 2500),
        16 => settings.rate = Rate::new(3, millis(2000)).filter(|_| random.u8(..3) > 0),
        _ => settings.max_iterations = random.u64(..3) * 15,
    }
    settings
}

impl Version for FakeVersion {
    fn settings(&self) -> &Arc<LoopSettings> {
        &self.settings
    }

    fn digest(&self) -> Option<&str> {
        Some(self.digest)
    }

    fn watchdog(&self) -> Duration {
        Duration::ZERO
    }

    fn with_code_of(&self, other: &Self) -> Option<Self> {
        (self.settings.fuel == other.settings.fuel).then(|| Self { digest: other.digest, ..self.clone() })
    }
}

impl std::fmt::Debug for FakeVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let defaults = LoopSettings::new("simulated");
        let set =
            LoopSettings::ALL.iter().filter(|setting| (setting.show)(&self.settings) != (setting.show)(&defaults));
        let shown = set.map(|setting| (setting.key, (setting.show)(&self.settings).unwrap_or_default()));
        f.debug_map().entry(&"code", &self.digest).entries(shown).finish()
    }
}
