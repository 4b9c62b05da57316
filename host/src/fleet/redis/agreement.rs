//! Holds `sync.lua` to the ledger: on a real Redis, the same reports at the same times must get the same answers.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use redis::Script;

use super::script;
use crate::clock::Moment;
use crate::fleet::{Answer, Ledger, MemberId, Report, Terms, Totals};
use crate::policy::catch_up::{OpenRun, RunBook};
use crate::policy::rate::Rate;
use crate::policy::throttle::Budgets;

const LEASE: Duration = Duration::from_secs(2);

#[test]
fn the_script_answers_as_the_ledger_does() {
    let server = harness::Redis::start();
    let mut redis = redis::Client::open(server.url()).unwrap().get_connection().unwrap();
    let with_our_clock = script::SOURCE.replace("redis.call('TIME')", "{ 0, ARGV[2] * 1000 }");
    assert_ne!(with_our_clock, script::SOURCE);
    let (with_our_clock, mut replies) = (Script::new(&with_our_clock), 0);

    for seed in 0..150 {
        let (mut random, mut now) = (Rng::with_seed(seed), 1_800_000_000_000);
        let moment = |millis| Moment::ZERO + Duration::from_millis(millis);
        let mut ledger = Ledger::opening_at(moment(now) + LEASE);
        let mut reports: Vec<_> = (0..3).map(|member| first_report(MemberId(member), &mut random)).collect();
        for step in 0..150 {
            let report = &mut reports[random.usize(..3)];
            let mut call = script::call(&with_our_clock, "test", &seed.to_string(), "news", report).unwrap();
            let from_script = script::answer(&call.arg(now).invoke::<String>(&mut redis).unwrap()).unwrap();
            let from_ledger = ledger.exchange(moment(now), report);
            assert_eq!(from_script, from_ledger, "seed {seed}, step {step}: {report:?}");
            replies += u32::from(matches!(&from_ledger, Answer::Reply(reply) if reply.granted > 0));
            follow(report, &from_ledger, now, &mut random);
            now += [1, 50, 50, 400, 1500][random.usize(..5)];
        }
    }
    assert!(replies > 5000, "only {replies} replies granted anything");
}

fn first_report(member: MemberId, random: &mut Rng) -> Report {
    Report {
        member,
        host_name: random.choice([None, Some("a"), Some("b")]).flatten(),
        session: 0,
        sequence: 1,
        opening: true,
        leaving: false,
        lease: LEASE,
        terms: terms(random),
        wanted: 0,
        released: 0,
        received: 0,
        started: 0,
        load: Totals::default(),
        locks_runs: false,
        book: None,
        step: None,
    }
}

fn terms(random: &mut Rng) -> Terms {
    Terms {
        lanes: random.u32(1..5),
        maximum: random.bool().then(|| random.u32(1..5)),
        budgets: Budgets {
            db_time: random.bool().then_some(Duration::from_secs(1)),
            connections: (random.u8(..4) == 0).then_some(2),
        },
        window: Duration::from_millis(random.u64(1..4) * 500),
        singleton: random.u8(..8) == 0,
        rate: Rate::new(random.u32(1..9), Duration::from_millis(random.u64(1..9) * 500))
            .filter(|_| random.u8(..4) == 0),
    }
}

/// Makes a member's next report from its last, as any host might.
fn follow(report: &mut Report, answer: &Answer, now: u64, random: &mut Rng) {
    let Answer::Reply(reply) = answer else {
        *report = Report {
            session: report.session + 1,
            sequence: report.sequence + 1,
            ..first_report(report.member, random)
        };
        return;
    };
    let time = Timestamp::from_millisecond(now as i64).unwrap();
    let open = random.bool().then_some(OpenRun { time, started: time, alive: time });
    let book = RunBook {
        revision: now as i64,
        schedule: 7,
        settled: time,
        open,
        queued: None,
        last_ended: Some(time),
        last_success: None,
    };
    // A repeated sequence number stands for a report that arrives late.
    report.sequence += u64::from(random.u8(..30) > 0);
    report.opening = false;
    report.leaving = random.u8(..30) == 0;
    report.released = random.u64(report.released..=reply.granted);
    report.started += random.u64(..=reply.granted - report.received);
    report.received = reply.granted;
    report.wanted = reply.granted + random.u64(..4);
    // Quarters of a second are exact as floats.
    report.load.time += Duration::from_millis(250 * random.u64(..4));
    report.load.connection_sum += random.u64(..5);
    report.load.connection_samples += 1;
    report.locks_runs = random.u8(..3) > 0;
    report.book = random.bool().then_some(book);
    report.step = reply.step();
    if random.u8(..10) == 0 {
        report.terms = terms(random);
    }
}
