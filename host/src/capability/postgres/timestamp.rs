//! Microseconds since 1970, to and from Postgres's ISO form.
//!
//! Postgres reaches further than `jiff`. The calendar repeats every 400 years, so each time is moved to a year in reach.

use jiff::Timestamp;

const CYCLE_MICROS: i64 = 146_097 * 86_400_000_000;

/// `zone` is put after a time that has none.
pub fn parse(text: &str, zone: &str) -> Option<i64> {
    let (year, rest) = match text {
        "infinity" => return Some(i64::MAX),
        "-infinity" => return Some(i64::MIN),
        _ => text.split_once('-')?,
    };
    let year = i64::from(year.parse::<u32>().ok()?);
    let (year, rest) = rest.strip_suffix(" BC").map_or((year, rest), |rest| (1 - year, rest));
    let cycles = (year - 2000).div_euclid(400);
    let near: Timestamp = format!("{}-{rest}{zone}", year - cycles * 400).parse().ok()?;
    cycles.checked_mul(CYCLE_MICROS)?.checked_add(near.as_microsecond())
}

/// In UTC. Postgres ignores the zone where it wants none.
pub fn format(micros: i64) -> String {
    let near = match micros {
        i64::MAX => return "infinity".into(),
        i64::MIN => return "-infinity".into(),
        _ => Timestamp::from_microsecond(micros.rem_euclid(CYCLE_MICROS)).unwrap_or_default(),
    };
    let near = jiff::tz::Offset::UTC.to_datetime(near);
    let year = i64::from(near.year()) + micros.div_euclid(CYCLE_MICROS) * 400;
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    format!("{year:04}-{:02}-{:02}T{}Z{era}", near.month(), near.day(), near.time())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_time_reads_back(micros in prop_oneof![-1i64 << 62..1 << 62, -1i64 << 57..1 << 57]) {
            prop_assert_eq!(super::parse(&super::format(micros), ""), Some(micros));
        }
    }
}
