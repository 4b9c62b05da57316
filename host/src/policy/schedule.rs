//! Cron times, and what to do when the wall clock jumps.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use croner::Cron;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// A cron expression: five fields, six with seconds first, or a name such as `@hourly`.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    cron: Arc<Cron>,
    text: String,
}

impl Schedule {
    /// The first scheduled time strictly after `time`.
    pub fn next_after(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let second = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(zone.clone());
        Some(self.cron.find_next_occurrence(&second, false).ok()?.timestamp())
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let schedule = Self { cron: Arc::new(super::cron::parse(text)?), text: text.to_owned() };
        match schedule.next_after(Timestamp::UNIX_EPOCH, &TimeZone::UTC) {
            Some(_) => Ok(schedule),
            None => Err("no date matches this schedule; check the day and the month".into()),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Follows a schedule on a wall clock that may be stepped or suspended.
#[derive(Debug, Default)]
pub struct Timetable {
    awaited: Option<Timestamp>,
    last_run: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Start the run that was scheduled for this time.
    Run(Timestamp),
    /// Sleep for `nap` and ask again.
    Sleep { nap: Duration, until: Option<Timestamp> },
}

impl Timetable {
    pub fn advise(&mut self, schedule: &Schedule, zone: &TimeZone, now: Timestamp) -> Advice {
        if let Some(due) = self.awaited.take().filter(|due| *due <= now && now.duration_since(*due) <= MAX_LATENESS) {
            self.last_run = Some(due);
            return Advice::Run(due);
        }
        let not_to_repeat = self.last_run.filter(|last| last.duration_since(now) <= MAX_CORRECTION);
        self.awaited = schedule.next_after(not_to_repeat.map_or(now, |last| last.max(now)), zone);
        let nap = self.awaited.map_or(MAX_NAP, |due| due.duration_since(now).unsigned_abs().min(MAX_NAP));
        Advice::Sleep { nap, until: self.awaited }
    }

    /// Forgets the time being waited for, as when the schedule changes or the loop is paused.
    pub fn skip(&mut self) {
        self.awaited = None;
    }
}

/// Sleeps are on the monotonic clock, so this bounds how long a jump goes unnoticed.
const MAX_NAP: Duration = Duration::from_secs(10);
/// A time found further in the past than this was missed.
pub const MAX_LATENESS: SignedDuration = SignedDuration::from_mins(1);
/// A clock set back by more than this was wrong before, and what ran under it is forgotten.
const MAX_CORRECTION: SignedDuration = SignedDuration::from_hours(3);

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn los_angeles() -> TimeZone {
        TimeZone::get("America/Los_Angeles").unwrap()
    }

    /// The local times of the runs on a virtual clock, which jumps by `jump.1` seconds on reaching `jump.0`.
    fn runs(cron: &str, from: &str, hours: i64, jump: Option<(&str, i64)>) -> Vec<String> {
        let schedule: Schedule = cron.parse().unwrap();
        let mut now: Timestamp = from.parse().unwrap();
        let end = now + SignedDuration::from_hours(hours);
        let mut jump = jump.map(|(at, by)| (at.parse::<Timestamp>().unwrap(), SignedDuration::from_secs(by)));
        let (mut timetable, mut runs) = (Timetable::default(), Vec::new());
        while now < end {
            match timetable.advise(&schedule, &los_angeles(), now) {
                Advice::Run(at) => runs.push(at.to_zoned_datetime(los_angeles()).strftime("%d %H:%M %Z").to_string()),
                Advice::Sleep { nap, until } => {
                    assert!(until.unwrap() > now);
                    now += nap;
                    if let Some((_, by)) = jump.take_if(|(at, _)| *at <= now) {
                        now += by;
                    }
                }
            }
        }
        runs
    }

    const SPRING: &str = "2027-03-14T00:10-08:00";
    const AUTUMN: &str = "2027-11-07T00:10-07:00";

    #[test]
    fn hourly_runs_every_real_hour_across_both_changes() {
        assert_eq!(runs("@hourly", SPRING, 3, None), ["14 01:00 PST", "14 03:00 PDT", "14 04:00 PDT"]);
        assert_eq!(runs("@hourly", AUTUMN, 3, None), ["07 01:00 PDT", "07 01:00 PST", "07 02:00 PST"]);
    }

    #[test]
    fn a_daily_job_runs_once_on_both_days() {
        assert_eq!(runs("30 1 * * *", SPRING, 22, None), ["14 01:30 PST"]);
        assert_eq!(runs("30 2 * * *", SPRING, 22, None), ["14 03:00 PDT"]);
        assert_eq!(runs("30 1 * * *", AUTUMN, 24, None), ["07 01:30 PDT"]);
        assert_eq!(runs("30 2 * * *", AUTUMN, 24, None), ["07 02:30 PST"]);
        assert_eq!(runs("30 1,13 * * *", AUTUMN, 24, None), ["07 01:30 PDT", "07 13:30 PST"]);
    }

    #[test]
    fn times_missed_in_a_suspend_are_skipped() {
        let suspend = Some(("2027-01-05T01:20-08:00", 3 * 3600));
        assert_eq!(runs("@hourly", "2027-01-05T00:10-08:00", 5, suspend), ["05 01:00 PST", "05 05:00 PST"]);
    }

    #[test]
    fn a_clock_set_back_repeats_no_run() {
        let step = Some(("2027-01-05T01:20-08:00", -1800));
        assert_eq!(runs("@hourly", "2027-01-05T00:10-08:00", 2, step), ["05 01:00 PST", "05 02:00 PST"]);
    }

    #[test]
    fn a_clock_that_was_a_day_ahead_does_not_silence_the_loop() {
        let step = Some(("2027-01-06T01:20-08:00", -86_400));
        assert_eq!(runs("@hourly", "2027-01-06T00:10-08:00", 2, step)[..2], ["06 01:00 PST", "05 02:00 PST"]);
    }

    #[test]
    fn refuses_what_would_never_run() {
        for bad in ["", "* * *", "0 0 30 2 *", "61 * * * *", "* * * * * * *"] {
            assert!(bad.parse::<Schedule>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_next_time_is_always_in_the_future(
            cron in prop::sample::select(&["@hourly", "30 1 * * *", "30 2 * * *", "*/7 * * * * *", "*/15 * * * *"][..]),
            change in prop::sample::select(&[SPRING, AUTUMN][..]),
            millis in 0..14_400_000i64,
        ) {
            let now = change.parse::<Timestamp>().unwrap() + SignedDuration::from_millis(millis);
            let next = cron.parse::<Schedule>().unwrap().next_after(now, &los_angeles()).unwrap();
            prop_assert!(next > now && next.subsec_nanosecond() == 0);
        }
    }
}
