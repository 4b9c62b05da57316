//! Which scheduled time to run next, and which are missed, given what has been settled so far.

use std::time::Duration;

use jiff::fmt::serde::timestamp::millisecond;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::schedule::Schedule;
use crate::event::RunCause;

/// A clock set back by more than this was wrong before, and what ran under it is forgotten.
const MAX_CORRECTION: SignedDuration = SignedDuration::from_hours(3);

/// What to do with the times that passed while no host could run them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUp {
    /// Run the newest.
    Latest,
    /// Run each, in order.
    All,
    /// Skip them.
    None,
}

/// The account of a loop's scheduled times. It is part of the journal's format, and of the ledger's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunBook {
    /// Higher with each change.
    pub revision: i64,
    /// Tells which schedule it was last kept for.
    pub schedule: u32,
    /// Every time up to this is finished, reported as missed, open or queued.
    #[serde(with = "millisecond::required")]
    pub settled: Timestamp,
    /// A run that has begun and not ended. If no host holds the lock on runs, it was interrupted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open: Option<OpenRun>,
    /// A time to catch up once the open run has ended.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "millisecond::optional")]
    pub queued: Option<Timestamp>,
    /// The time of the last run that ended without being interrupted.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "millisecond::optional")]
    pub last_ended: Option<Timestamp>,
    /// When a run last succeeded, on any host.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "millisecond::optional")]
    pub last_success: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenRun {
    #[serde(with = "millisecond::required")]
    pub time: Timestamp,
    /// When it was last taken up.
    #[serde(with = "millisecond::required")]
    pub started: Timestamp,
    /// When it was last known to be under way.
    #[serde(with = "millisecond::required")]
    pub alive: Timestamp,
}

/// The settings that runs obey.
#[derive(Clone, Copy)]
pub struct Timetable<'a> {
    pub schedule: &'a Schedule,
    pub zone: &'a TimeZone,
    pub catch_up: CatchUp,
    pub window: Duration,
    /// How long after its time each run is due.
    pub delay: Duration,
}

/// What one host knows of the recent past.
#[derive(Clone, Copy)]
pub struct Situation {
    pub now: Timestamp,
    /// Since when it has been free to start a run. A time that came since is not a case for catching up.
    pub free_since: Timestamp,
    /// How late such a time may be noticed.
    pub lateness: Duration,
    /// When the loop was last paused, which may be now.
    pub paused_until: Option<Timestamp>,
    pub is_paused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Missed {
    pub newest: Timestamp,
    pub count: u64,
    pub why: &'static str,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub missed: Vec<Missed>,
    pub run: Option<(Timestamp, RunCause)>,
}

const TOO_OLD: &str = "no host could run it within catch-up-window";
const NO_CATCH_UP: &str = "no host could run it then, and catch-up is none";
const OVERTAKEN: &str = "no host could run it before a later time came; catch-up = \"all\" would run each";

impl RunBook {
    /// Without its open run, if another copy says that this has ended.
    pub fn with_end_from(self, other: Self) -> Self {
        let has_ended = self.open.is_some_and(|open| other.last_ended == Some(open.time));
        let Self { last_ended, last_success, .. } = other;
        if has_ended { Self { open: None, last_ended, last_success, ..self } } else { self }
    }

    /// One in which nothing before `now` is owed.
    pub fn new(now: Timestamp, timetable: &Timetable<'_>) -> Self {
        Self {
            // Above those of any book that it may replace.
            revision: now.as_millisecond(),
            schedule: timetable.fingerprint(),
            settled: whole_milliseconds(now),
            open: None,
            queued: None,
            last_ended: None,
            last_success: None,
        }
    }
}

impl Timetable<'_> {
    pub fn fingerprint(&self) -> u32 {
        let text = self.schedule.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        let [a, b, c, ..] =
            crate::digest::sha256(&[text.as_bytes(), self.zone.iana_name().unwrap_or_default().as_bytes()]);
        u32::from_be_bytes([0, a, b, c])
    }

    /// When the oldest time that is not settled is due.
    pub fn next_due(&self, book: &RunBook) -> Option<Timestamp> {
        self.schedule.next_after(book.settled, self.zone)?.checked_add(self.delay).ok()
    }

    /// Settles as missed the times that were due by `instant`.
    pub fn miss_until(&self, book: &mut RunBook, instant: Timestamp, why: &'static str) -> Option<Missed> {
        let (newest, count) = self.schedule.times_in(book.settled, earlier(instant, self.delay), self.zone)?;
        book.settled = newest;
        Some(Missed { newest, count, why })
    }

    /// Settles what a host that holds the lock, and is making no run, can. The run is for it to open.
    pub fn plan(&self, book: &mut RunBook, situation: Situation) -> Plan {
        let Situation { now, paused_until, is_paused, .. } = situation;
        if book.settled.duration_since(now) > MAX_CORRECTION {
            book.settled = whole_milliseconds(situation.free_since.min(now));
        }
        let mut plan = Plan::default();
        let mut miss_one = |newest, why| plan.missed.push(Missed { newest, count: 1, why });
        match book.open {
            Some(open) if self.catch_up == CatchUp::None => {
                miss_one(open.time, "it was interrupted, and catch-up is none")
            }
            Some(open) if !self.is_in_window(open.alive, now) => {
                miss_one(open.time, "it was interrupted, and no host could take it up within catch-up-window");
            }
            _ => {}
        }
        book.open = book.open.filter(|_| plan.missed.is_empty());
        if let Some(time) = book.queued.filter(|time| book.open.is_none() && !self.is_in_window(self.due(*time), now)) {
            plan.missed.push(Missed { newest: time, count: 1, why: TOO_OLD });
            book.queued = None;
        }
        if let Some(until) = paused_until.filter(|_| self.catch_up != CatchUp::All) {
            plan.missed.extend(self.miss_until(book, until, "the loop was paused"));
        }

        let owed = self.settle_all_but_the_next(book, situation, &mut plan.missed).filter(|_| !is_paused);
        if let Some((time, cause)) = owed.filter(|_| book.open.is_none() || self.catch_up != CatchUp::All) {
            book.settled = time;
            plan.missed.extend(book.queued.take().map(|newest| Missed { newest, count: 1, why: OVERTAKEN }));
            match book.open {
                Some(_) => book.queued = Some(time),
                None => plan.run = Some((time, cause)),
            }
        }
        if !is_paused && plan.run.is_none() {
            let resumed = book.open.map(|open| (open.time, RunCause::Resumed));
            plan.run = resumed.or_else(|| book.queued.take().map(|time| (time, RunCause::CatchUp)));
        }
        plan
    }

    /// Misses the times that have come and will not be run, and gives the one that is next, if any.
    fn settle_all_but_the_next(
        &self,
        book: &mut RunBook,
        Situation { now, free_since, lateness, .. }: Situation,
        missed: &mut Vec<Missed>,
    ) -> Option<(Timestamp, RunCause)> {
        let punctual_since = free_since.max(earlier(now, lateness));
        let just_before = |instant| earlier(instant, Duration::from_nanos(1));
        let time = if self.catch_up == CatchUp::All {
            missed.extend(self.miss_until(book, just_before(earlier(now, self.window).min(punctual_since)), TOO_OLD));
            self.schedule.next_after(book.settled, self.zone).filter(|time| self.due(*time) <= now)?
        } else {
            let (newest, _) = self.schedule.times_in(book.settled, earlier(now, self.delay), self.zone)?;
            let (is_owed, why) = match self.catch_up {
                CatchUp::None => (self.due(newest) >= punctual_since, NO_CATCH_UP),
                _ if self.due(newest) >= punctual_since || self.is_in_window(self.due(newest), now) => {
                    (true, OVERTAKEN)
                }
                _ => (false, TOO_OLD),
            };
            missed.extend(self.miss_until(book, if is_owed { just_before(self.due(newest)) } else { now }, why));
            is_owed.then_some(newest)?
        };
        Some((time, if self.due(time) >= punctual_since { RunCause::Schedule } else { RunCause::CatchUp }))
    }

    fn due(&self, time: Timestamp) -> Timestamp {
        time.checked_add(self.delay).unwrap_or(Timestamp::MAX)
    }

    fn is_in_window(&self, instant: Timestamp, now: Timestamp) -> bool {
        instant >= earlier(now, self.window)
    }
}

/// A delay of up to `jitter` that is the same for a name on every host and in every release.
pub fn delay_for(name: &str, jitter: Duration) -> Duration {
    if jitter.is_zero() {
        return jitter;
    }
    let [a, b, c, d, ..] = crate::digest::sha256(&[name.as_bytes()]);
    let millis = (jitter.as_millis() * u128::from(u32::from_be_bytes([a, b, c, d]))) >> 32;
    Duration::from_millis(millis.try_into().unwrap_or(u64::MAX))
}

/// As precise as a book keeps its times.
pub fn whole_milliseconds(time: Timestamp) -> Timestamp {
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_sub(by).unwrap_or(Timestamp::MIN)
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use proptest::prelude::*;

    use super::*;

    static HOURLY: LazyLock<Schedule> = LazyLock::new(|| "@hourly".parse().unwrap());
    static ZONE: TimeZone = TimeZone::UTC;

    fn timetable(catch_up: CatchUp, window_minutes: u64) -> Timetable<'static> {
        Timetable {
            schedule: &HOURLY,
            zone: &ZONE,
            catch_up,
            window: Duration::from_mins(window_minutes),
            delay: Duration::ZERO,
        }
    }

    fn at(minutes: i64) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + SignedDuration::from_mins(minutes)
    }

    fn situation(free_since: i64, now: i64) -> Situation {
        let lateness = Duration::from_mins(1);
        Situation { now: at(now), free_since: at(free_since), lateness, paused_until: None, is_paused: false }
    }

    /// Plans until nothing is left, with runs that take no time. Gives the hours run, and the number missed.
    fn work_off(timetable: Timetable<'_>, book: &mut RunBook, situation: Situation) -> (Vec<(i64, RunCause)>, u64) {
        let (mut runs, mut missed) = (Vec::new(), 0);
        loop {
            let plan = timetable.plan(book, situation);
            missed += plan.missed.iter().map(|missed| missed.count).sum::<u64>();
            let Some((time, cause)) = plan.run else { return (runs, missed) };
            runs.push((time.duration_since(at(0)).as_hours(), cause));
            book.open = None;
        }
    }

    #[test]
    fn each_setting_deals_with_hours_of_downtime_as_the_manual_says() {
        let after_downtime =
            |timetable| work_off(timetable, &mut RunBook::new(at(10), &timetable), situation(200, 200));
        let caught_up = |hours: &[i64]| hours.iter().map(|hour| (*hour, RunCause::CatchUp)).collect::<Vec<_>>();
        assert_eq!(after_downtime(timetable(CatchUp::Latest, 60)), (caught_up(&[3]), 2));
        assert_eq!(after_downtime(timetable(CatchUp::Latest, 10)), (caught_up(&[]), 3));
        assert_eq!(after_downtime(timetable(CatchUp::All, 600)), (caught_up(&[1, 2, 3]), 0));
        assert_eq!(after_downtime(timetable(CatchUp::All, 90)), (caught_up(&[2, 3]), 1));
        assert_eq!(after_downtime(timetable(CatchUp::None, 600)), (caught_up(&[]), 3));
    }

    #[test]
    fn an_interruption_is_as_old_as_the_last_sign_of_life() {
        let after = |timetable, alive| {
            let open = Some(OpenRun { time: at(0), started: at(0), alive: at(alive) });
            work_off(timetable, &mut RunBook { open, ..RunBook::new(at(alive), &timetable) }, situation(190, 190))
        };
        assert_eq!(
            after(timetable(CatchUp::Latest, 60), 170),
            (vec![(0, RunCause::Resumed), (3, RunCause::CatchUp)], 0)
        );
        assert_eq!(after(timetable(CatchUp::Latest, 60), 125), (vec![(3, RunCause::CatchUp)], 1));
        assert_eq!(after(timetable(CatchUp::None, 60), 185), (vec![], 1));
    }

    #[test]
    fn a_time_that_is_noticed_promptly_needs_no_catching_up_and_one_found_after_a_suspend_does() {
        let timetable = timetable(CatchUp::None, 0);
        let mut book = RunBook::new(at(10), &timetable);
        assert_eq!(work_off(timetable, &mut book, situation(10, 60)), (vec![(1, RunCause::Schedule)], 0));
        assert_eq!(work_off(timetable, &mut book, situation(60, 260)), (vec![], 3));
    }

    #[test]
    fn a_clock_set_back_repeats_no_run_unless_it_was_a_day_ahead() {
        let timetable = timetable(CatchUp::Latest, 60);
        let mut book = RunBook::new(at(60), &timetable);
        assert_eq!(work_off(timetable, &mut book, situation(50, 60)), (vec![], 0));
        book.settled = at(24 * 60);
        assert_eq!(work_off(timetable, &mut book, situation(24 * 60, 80)), (vec![], 0));
        assert_eq!(work_off(timetable, &mut book, situation(80, 120)), (vec![(2, RunCause::Schedule)], 0));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_time_is_run_once_in_order_or_counted_as_missed(
            catch_up in prop::sample::select(&[CatchUp::Latest, CatchUp::All, CatchUp::None][..]),
            window in 0..300u64,
            delay in 0..90u64,
            visits in prop::collection::vec((0..200i64, any::<bool>(), prop::bool::weighted(0.2)), 1..12),
        ) {
            let timetable = Timetable { delay: Duration::from_mins(delay), ..timetable(catch_up, window) };
            let (mut book, mut now, mut runs, mut missed) = (RunBook::new(at(0), &timetable), 0, Vec::new(), 0);
            for (gap, was_up, is_paused) in visits.into_iter().chain([(0, true, false)]) {
                let free_since = if was_up { now } else { now + gap };
                now += gap;
                let situation = Situation { is_paused, paused_until: is_paused.then_some(at(now)), ..situation(free_since, now) };
                let (more_runs, more_missed) = work_off(timetable, &mut book, situation);
                prop_assert!(!is_paused || more_runs.is_empty());
                runs.extend(more_runs.into_iter().map(|(hour, _)| hour));
                missed += more_missed;
            }
            prop_assert!(runs.is_sorted_by(|a, b| a < b));
            prop_assert_eq!(runs.len() as i64 + missed as i64, (now - delay as i64).max(0) / 60);
        }

        #[test]
        fn jitter_delays_by_no_more_than_its_setting(name in ".{0,9}", millis in 0..u64::MAX) {
            prop_assert!(delay_for(&name, Duration::from_millis(millis)) <= Duration::from_millis(millis));
        }
    }
}
