//! Reads a cron expression as its author meant it. Where dialects of cron disagree, it is refused with the fix.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};

const FORMS: &str = "use five fields such as \"30 2 * * *\", six with seconds first, or @hourly";
const MAX_BYTES: usize = 1024;

struct Field {
    unit: &'static str,
    first: u32,
    last: u32,
    /// The names of its values, from the first on.
    names: &'static [&'static str],
}

const DAY_NAMES: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
const MONTH_NAMES: [&str; 12] = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const FIELDS: [Field; 6] = [
    Field { unit: "seconds", first: 0, last: 59, names: &[] },
    Field { unit: "minutes", first: 0, last: 59, names: &[] },
    Field { unit: "hours", first: 0, last: 23, names: &[] },
    Field { unit: "days", first: 1, last: 31, names: &[] },
    Field { unit: "months", first: 1, last: 12, names: &MONTH_NAMES },
    Field { unit: "days of the week", first: 0, last: 6, names: &DAY_NAMES },
];

pub fn parse(text: &str) -> Result<Cron, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes; {FORMS}"));
    }
    let text = text.to_ascii_uppercase();
    let words: Vec<_> = text.split_whitespace().collect();
    let expression = match words[..] {
        [zone, ..] if zone.starts_with("CRON_TZ=") || zone.starts_with("TZ=") => {
            return Err("a schedule holds no time zone; remove it, and set timezone".into());
        }
        ["@EVERY", ..] => return Err("an interval is not a schedule; remove it, and set wait-time".into()),
        ["@REBOOT"] => return Err("to run once at each start, remove it, and set max-iterations to 1".into()),
        ["@MIDNIGHT"] => "@daily".into(),
        [name] if name.starts_with('@') => name.to_ascii_lowercase(),
        [_, _, "?", _, _, _] | [_, _, _, _, "?", _] | [_, _, _, _, _, _, _] => return Err(YEAR_LAST.into()),
        [_, _, _, _, _] | [_, _, _, _, _, _] => plain_fields(&words)?,
        _ => return Err(format!("not a cron expression; {FORMS}")),
    };
    let parser = CronParser::builder()
        .seconds(Seconds::Optional)
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        // So that `30 1,13 * * *` also runs once, not twice, on the night that clocks go back.
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    parser.parse(&expression).map_err(|error| format!("not a cron expression ({error}); {FORMS}"))
}

const YEAR_LAST: &str = "a schedule has no field for the year, and no command; remove the last field, and write days of \
                         the week as names, such as MON-FRI";

/// Five or six fields, with ranges that wrap around written out.
fn plain_fields(words: &[&str]) -> Result<String, String> {
    if let [.., day, _, weekday] = *words {
        refuse_ambiguous_days(words, day, weekday)?;
    }
    let fields = words.iter().zip(&FIELDS[FIELDS.len() - words.len()..]);
    let fields = fields.map(|(word, field)| word.split(',').map(|item| field.plain_item(item)).collect());
    Ok(fields.map(|items: Result<Vec<_>, _>| Ok(items?.join(","))).collect::<Result<Vec<_>, String>>()?.join(" "))
}

fn refuse_ambiguous_days(words: &[&str], day: &str, weekday: &str) -> Result<(), String> {
    let with_days = |day: &str, weekday: &str| {
        let (time, month) = (words[..words.len() - 3].join(" "), words[words.len() - 2]);
        format!("\"{time} {day} {month} {weekday}\"")
    };
    let has_numbers = weekday.split([',', '-']).any(|day| day.starts_with(|c: char| c.is_ascii_digit()));
    if words.len() == 6 && day == "?" && has_numbers {
        return Err(format!(
            "Quartz counts days of the week from 1 for Sunday, and cron from 1 for Monday; write them as names, as in {}",
            with_days(day, "MON-FRI")
        ));
    }
    let is_restricted = |field: &str| !matches!(field, "*" | "?");
    let any_starred = day.starts_with('*') || weekday.starts_with('*');
    if is_restricted(day) && is_restricted(weekday) && any_starred && !weekday.starts_with('+') {
        let (day, weekday) = (day.replacen('*', "1-31", 1), weekday.replacen('*', "0-6", 1));
        return Err(format!(
            "crons disagree on whether a day must match both day fields here, or either; write {} for both, or {} for \
             either",
            with_days(&day, &format!("+{weekday}")),
            with_days(&day, &weekday)
        ));
    }
    Ok(())
}

impl Field {
    fn plain_item(&self, item: &str) -> Result<String, String> {
        let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, step.parse().ok()));
        let (count, unit) = (self.last - self.first + 1, self.unit);
        if let Some(step) = step.filter(|step: &u32| *step > count) {
            return Err(format!(
                "a step starts again after {count} {unit}, so /{step} cannot mean every {step}; list the times, or \
                 remove the schedule and set wait-time"
            ));
        }
        let (sign, range) = range.split_at(usize::from(range.starts_with('+')));
        let ends = range.split_once('-').and_then(|(from, to)| Some((self.value(from)?, self.value(to)?)));
        let Some((from, to)) = ends.filter(|(from, to)| from > to && (step.is_some() || !item.contains('/'))) else {
            return Ok(item.to_owned());
        };
        let values = (from..=self.last).chain(self.first..=to).step_by(step.unwrap_or(1).max(1) as usize);
        Ok(format!("{sign}{}", values.map(|value| value.to_string()).collect::<Vec<_>>().join(",")))
    }

    fn value(&self, text: &str) -> Option<u32> {
        let named = self.names.iter().zip(self.first..).find_map(|(name, value)| (*name == text).then_some(value));
        // Sunday is 7 too.
        let highest = self.last + u32::from(self.names == DAY_NAMES);
        named.or(text.parse().ok()).filter(|value| (self.first..=highest).contains(value))
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;
    use jiff::tz::TimeZone;
    use proptest::prelude::*;

    use super::*;

    /// The first times of 2027, which began on a Friday.
    fn times(text: &str, count: usize, format: &str) -> String {
        let start = date(2026, 12, 31).at(23, 59, 59, 0).to_zoned_datetime(TimeZone::UTC).unwrap();
        let times = parse(text).unwrap().iter_after(start).take(count);
        times.map(|time| time.strftime(format).to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ranges_wrap_around() {
        assert_eq!(times("0 23-6 * * *", 9, "%H"), "00 01 02 03 04 05 06 23 00");
        assert_eq!(times("0 22-4/3 * * *", 4, "%H"), "01 04 22 01");
        assert_eq!(times("0 0 * * fri-MON", 5, "%a"), "Fri Sat Sun Mon Fri");
        assert_eq!(times("0 0 * * SAT-SUN", 3, "%a"), "Sat Sun Sat");
        assert_eq!(times("0 0 * * 7-2", 4, "%a"), "Sun Mon Tue Sun");
        assert_eq!(times("0 0 1 NOV-FEB *", 4, "%b"), "Jan Feb Nov Dec");
        assert_eq!(times("0 23-6 * * FRI-MON", 1, "%a %H"), "Fri 00");
    }

    #[test]
    fn both_spellings_offered_for_ambiguous_days_mean_what_they_say() {
        let refusal = parse("0 0 */2 * 1").unwrap_err();
        let [_, both, _, either, _] = refusal.split('"').collect::<Vec<_>>()[..] else { panic!("{refusal}") };
        assert_eq!(times(both, 3, "%a %d"), "Mon 11 Mon 25 Mon 01");
        assert_eq!(times(either, 4, "%d"), "01 03 04 05");
    }

    #[test]
    fn other_dialects_are_refused_with_the_fix() {
        for (text, fix) in [
            ("0 0 12 ? * 2-6", "\"0 0 12 ? * MON-FRI\""),
            ("0 0 12 ? * 6L", "as names"),
            ("0 0 1,15 * */2", "for both"),
            ("*/90 * * * *", "wait-time"),
            ("0 */36 * * *", "wait-time"),
            ("0 0 */45 * *", "wait-time"),
            ("@every 5m", "wait-time"),
            ("@reboot", "max-iterations"),
            ("CRON_TZ=Europe/Berlin 0 3 * * *", "timezone"),
            ("TZ=UTC 0 3 * * *", "timezone"),
            ("0 12 * * ? *", "year"),
            ("0 12 ? * 2 *", "year"),
            ("0 0 12 * * ? 2030", "year"),
        ] {
            assert!(parse(text).is_err_and(|error| error.contains(fix)), "{text}: {:?}", parse(text).err());
        }
        for text in ["0 0 12 ? * MON-FRI", "0 0 12 * * ?", "0 12 ? * 1-5", "*/60 * * * *", "0 0 */2 * *", "@Midnight"] {
            assert!(parse(text).is_ok(), "{text}: {:?}", parse(text).err());
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_range_of_hours_has_exactly_the_hours_from_one_end_to_the_other(from in 0..24u32, to in 0..24u32) {
            let mut hours: Vec<_> = (0..=(to + 24 - from) % 24).map(|ahead| format!("{:02}", (from + ahead) % 24)).collect();
            hours.sort();
            hours.push(hours[0].clone());
            prop_assert_eq!(times(&format!("0 {from}-{to} * * *"), hours.len(), "%H"), hours.join(" "));
        }

        #[test]
        fn no_text_panics(text in r"([-*?/,+L#é0-9]{1,4}|FRI-MON|@)( [-*?/,+0-9]{1,5}){3,6}") {
            drop(parse(&text));
        }
    }
}
