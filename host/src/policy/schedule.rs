//! Cron times.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// How many times are counted one by one. Beyond that their number is estimated.
const MAX_COUNTED: u64 = 10_000;

/// A cron expression: five fields, six with seconds first, or a name such as `@hourly`.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    cron: Option<Arc<Cron>>,
    text: String,
    /// The process makes one run, for this time, and then ends.
    only_run: Option<Timestamp>,
}

impl Schedule {
    /// The first scheduled time strictly after `time`.
    pub fn next_after(&self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let second = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(zone.clone());
        Some(self.cron.as_ref()?.find_next_occurrence(&second, false).ok()?.timestamp())
    }

    /// The newest of the times after `after` and up to `through`, and how many there are.
    pub(crate) fn times_in(&self, after: Timestamp, through: Timestamp, zone: &TimeZone) -> Option<(Timestamp, u64)> {
        let next = |time| self.next_after(time, zone).filter(|next| *next <= through);
        let first = next(after)?;
        let (mut newest, mut count) = (first, 1);
        while let Some(time) = next(newest) {
            if count == MAX_COUNTED {
                let seconds = |until: Timestamp| until.duration_since(first).as_secs_f64();
                let last = self.last_time(time, through, zone);
                return Some((last, (count as f64 * seconds(last) / seconds(time)).round() as u64 + 1));
            }
            newest = time;
            count += 1;
        }
        Some((newest, count))
    }

    /// A loop's schedule, or its lack of one, changed to make a single run at once.
    pub(crate) fn for_one_run(schedule: Option<Self>, time: Timestamp) -> Self {
        let (cron, text) = schedule.map_or((None, "once".into()), |schedule| (schedule.cron, schedule.text));
        Self { cron, text, only_run: Some(time) }
    }

    pub(crate) fn only_run(&self) -> Option<Timestamp> {
        self.only_run
    }

    /// The newest time up to `through`, by bisection from a time that is known.
    fn last_time(&self, mut known: Timestamp, through: Timestamp, zone: &TimeZone) -> Timestamp {
        let mut none_after = through;
        while self.next_after(known, zone).is_some_and(|next| next <= through) {
            let middle = known.checked_add(none_after.duration_since(known) / 2).unwrap_or(known);
            match self.next_after(middle, zone).filter(|next| *next <= through) {
                Some(time) => known = time,
                None if middle < none_after => none_after = middle,
                None => break,
            }
        }
        known
    }
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let schedule = Self { cron: Some(Arc::new(super::cron::parse(text)?)), text: text.to_owned(), only_run: None };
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

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use proptest::prelude::*;

    use super::*;

    fn los_angeles() -> TimeZone {
        TimeZone::get("America/Los_Angeles").unwrap()
    }

    /// The local times of the runs in some hours.
    fn runs(cron: &str, from: &str, hours: i64) -> Vec<String> {
        let (schedule, from): (Schedule, Timestamp) = (cron.parse().unwrap(), from.parse().unwrap());
        let times = std::iter::successors(Some(from), |time| schedule.next_after(*time, &los_angeles())).skip(1);
        let times = times.take_while(|time| *time < from + SignedDuration::from_hours(hours));
        times.map(|time| time.to_zoned_datetime(los_angeles()).strftime("%d %H:%M %Z").to_string()).collect()
    }

    const SPRING: &str = "2027-03-14T00:10-08:00";
    const AUTUMN: &str = "2027-11-07T00:10-07:00";

    #[test]
    fn hourly_runs_every_real_hour_across_both_changes() {
        assert_eq!(runs("@hourly", SPRING, 3), ["14 01:00 PST", "14 03:00 PDT", "14 04:00 PDT"]);
        assert_eq!(runs("@hourly", AUTUMN, 3), ["07 01:00 PDT", "07 01:00 PST", "07 02:00 PST"]);
    }

    #[test]
    fn a_daily_job_runs_once_on_both_days() {
        assert_eq!(runs("30 1 * * *", SPRING, 22), ["14 01:30 PST"]);
        assert_eq!(runs("30 2 * * *", SPRING, 22), ["14 03:00 PDT"]);
        assert_eq!(runs("30 1 * * *", AUTUMN, 24), ["07 01:30 PDT"]);
        assert_eq!(runs("30 2 * * *", AUTUMN, 24), ["07 02:30 PST"]);
        assert_eq!(runs("30 1,13 * * *", AUTUMN, 24), ["07 01:30 PDT", "07 13:30 PST"]);
    }

    #[test]
    fn a_year_of_seconds_is_counted_at_once() {
        let (from, through) = (AUTUMN.parse::<Timestamp>().unwrap(), "2028-11-07T07:10:00.5Z".parse().unwrap());
        let times = "* * * * * *".parse::<Schedule>().unwrap().times_in(from, through, &TimeZone::UTC);
        assert_eq!(times, Some(("2028-11-07T07:10:00Z".parse().unwrap(), 366 * 86_400)));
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
